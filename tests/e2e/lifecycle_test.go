package e2e

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

func TestSuspendedJobIsNotJoined(t *testing.T) {
	j := submit(t, "alice", "--gres=gpu:1")
	root(t).run("scontrol suspend %s", j.id)
	root(t).await("sessiond job list | grep suspended")
	alice := login(t, "alice")
	wantText(t, alice.screen("true"), "job "+j.id+" is suspended")
	alice.isConfined()

	root(t).run("scontrol resume %s", j.id)
	root(t).await("sessiond job list | grep running")
	login(t, "alice").isIn(j)
}

func TestRequeuedJobEndsItsLoginsAndIsJoinedAgain(t *testing.T) {
	j := submit(t, "alice", "--gres=gpu:1 --requeue")
	alice := login(t, "alice")
	alice.isIn(j)
	root(t).run("scontrol requeuehold %s", j.id)
	alice.awaitDisconnect()
	root(t).await("squeue -h -j %s -o %%T | grep PENDING", j.id)
	login(t, "alice").isConfined()

	root(t).run("scontrol update job=%s starttime=now && scontrol release %[1]s", j.id)
	j = awaitJob(t, j.id)
	login(t, "alice").isIn(j)
}

func TestPartsOfArrayAndHeterogeneousJobsAreJoined(t *testing.T) {
	for name, c := range map[string]struct{ flags, separator string }{
		"array":         {"--array=0-1 --gres=gpu:1", "_"},
		"heterogeneous": {"--gres=gpu:1 : --gres=gpu:2", "+"},
	} {
		t.Run(name, func(t *testing.T) {
			forgetChoices(t)
			outside := login(t, "alice")
			id := sbatch(t, "alice", c.flags)
			outside.await("test $(sessiond job list | grep -c running) = 2")
			for _, part := range []string{id + c.separator + "0", id + c.separator + "1"} {
				number := outside.run(`squeue -h -o '%%i %%A' | sed -n 's/^%s //p'`, part)
				own, err := parseOpened(outside.run("srun --overlap --jobid=%s --het-group=0 try-open 2>/dev/null || srun --overlap --jobid=%[1]s try-open", number))
				if err != nil {
					t.Fatal(err)
				}
				outside.run("sessiond job use %s", part)
				login(t, "alice").isIn(job{number, own})
			}
		})
	}
}

func TestSocketsThatAreNoLiveStepdAreIgnored(t *testing.T) {
	j := submit(t, "alice", "--gres=gpu:1")
	undo(t, "rm -f /var/spool/slurmd/lab_9000?.4294967292")
	root(t).run("touch /var/spool/slurmd/lab_90001.4294967292")
	stale := startFakeStepd(t, "90002", "")
	root(t).run("systemctl kill -s KILL %s", stale)
	root(t).await("! systemctl is-active %s", stale)
	startFakeStepd(t, "90003", "-listen-as 1000")
	login(t, "alice").isIn(j)
}

func TestSilentStepdLeavesTheLoginConfined(t *testing.T) {
	alices, bobs := submit(t, "alice", "--gres=gpu:1"), submit(t, "bob", "--gres=gpu:1")
	thaw := freeze(t, alices.stepdPID(t))
	alice := login(t, "alice")
	wantText(t, alice.screen("true"), "Slurm did not answer for job "+alices.id)
	login(t, "bob").isIn(bobs)

	thaw()
	login(t, "alice").isIn(alices)
	alice.isConfined()
}

// Logins go on from before a job starts until after it has ended.
func TestLoginsRacingAJobsLifeEndWithItOrAreConfined(t *testing.T) {
	const rounds = 3
	outside := login(t, "alice")
	seen := map[bool]int{}
	for range rounds {
		id := outside.run("sbatch --parsable -o /dev/null --gres=gpu:1 --wrap 'until [ -e end-$SLURM_JOB_ID ]; do sleep 0.2; done'")
		t.Cleanup(func() { cancel(t, id) })
		for joined, ended := false, false; !ended; {
			ended = joined && root(t).run("squeue -h -j %s", id) == ""
			out, err := connect(t, "alice", lab.PublicKey).Run(whereAmI + "; nohup sleep 3601 >/dev/null 2>&1 &")
			inJob := strings.Contains(out, "step_extern")
			switch {
			case err != nil && joined: // the job's end took it
			case err != nil:
				t.Fatal(err)
			case inJob:
				wantInJob(t, out, job{id, nodes(0)})
				joined = true
				outside.run("touch end-%s", id)
			default:
				wantOpened(t, out, noNodes)
			}
			seen[inJob]++
		}
		root(t).await("! grep -l step_extern /proc/[0-9]*/cgroup 2>/dev/null | grep .")
	}
	outside.run("pkill -xf 'sleep 3601'")
	if seen[true] < rounds || seen[false] < rounds {
		t.Errorf("logins in and outside a job: %v", seen)
	}
}
