package e2e

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

func TestSuspendedJobIsNotJoined(t *testing.T) {
	inLab(t)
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
	inLab(t)
	j := submit(t, "alice", "--gres=gpu:1 --requeue")
	alice := login(t, "alice")
	alice.isIn(j)
	root(t).run("scontrol requeuehold %s", j.id)
	alice.awaitDisconnect()
	root(t).await("squeue -h -j %s -o %%T | grep PENDING", j.id)
	login(t, "alice").isConfined()

	// slurmd takes 2 s to forget a job, and until then starts it again without an extern step.
	// Slurm itself would wait 2 minutes.
	root(t).await("test $(date +%%s) -gt $((%s + 2))", root(t).run("date +%%s"))
	root(t).run("scontrol update job=%s starttime=now && scontrol release %[1]s", j.id)
	j = awaitJob(t, j.id)
	login(t, "alice").isIn(j)
}

func TestEachTaskOfAnArrayCanBeJoined(t *testing.T) {
	inLab(t)
	outside := login(t, "alice")
	id := sbatch(t, "alice", "--array=0-1 --gres=gpu:1")
	outside.await("test $(sessiond job list | grep -c running) = 2")
	for _, task := range []string{id + "_0", id + "_1"} {
		j := awaitJob(t, outside.run("squeue -h -j %s -o %%A", task))
		outside.run("sessiond job use %s", task)
		login(t, "alice").isIn(j)
	}
}

// Slurm starts no two components on one node, so a second slurmd on this host takes the first.
func TestComponentOfAHeterogeneousJobIsJoined(t *testing.T) {
	inLab(t)
	outside := login(t, "alice")
	reconfigureSlurm(t, `sed -i 's/^Slurmd\(SpoolDir\|PidFile\).*/&.%n/; s/Nodes=lab/&,other/' slurm.conf`,
		"sed -i 's/^/NodeName=lab /' gres.conf", "mkdir -p /var/spool/slurmd.lab /var/spool/slurmd.other",
		"echo NodeName=other NodeAddr=127.0.0.1 Port=6900 >>slurm.conf")
	root(t).run("systemd-run --quiet --collect --unit=other-slurmd -p Delegate=yes slurmd -D -N other")

	id := sbatch(t, "alice", "--nodelist=other : --nodelist=lab --gres=gpu:2")
	outside.await("sessiond job list | grep running")
	j := job{outside.run(`squeue -h -w lab -o %%A`), nodes(0, 1)}
	login(t, "alice").isIn(j)
	wantText(t, outside.run("sessiond job use %s+1", id), "joins job "+j.id)
	outside.fails(1, "sessiond job use "+id+"+0", "you have no job "+id+" running on this node")
}

func TestSocketsThatAreNoLiveStepdAreIgnored(t *testing.T) {
	inLab(t)
	j := submit(t, "alice", "--gres=gpu:1")
	root(t).run("touch /var/spool/slurmd/lab_90001.4294967292")
	stale := startFakeStepd(t, "90002", "")
	root(t).run("systemctl kill -s KILL %s", stale)
	root(t).await("! systemctl is-active %s", stale)
	startFakeStepd(t, "90003", "-listen-as 1000")
	login(t, "alice").isIn(j)
}

func TestSilentStepdLeavesTheLoginConfined(t *testing.T) {
	inLab(t)
	alices, bobs := submit(t, "alice", "--gres=gpu:1"), submit(t, "bob", "--gres=gpu:1")
	thaw := freeze(t, alices.stepdPID(t))
	alice := login(t, "alice")
	wantText(t, alice.screen("true"), "Slurm did not answer for job "+alices.id)
	login(t, "bob").isIn(bobs)

	thaw()
	login(t, "alice").isIn(alices)
	alice.isConfined()
}

func TestDaemonFindsAStepdSilentBeforeAnyLoginDoes(t *testing.T) {
	inLab(t)
	stopDaemon(t)
	bobs := submit(t, "bob", "")
	freeze(t, bobs.stepdPID(t))
	root(t).run("systemctl start sessiond")
	// The question that it gave up on, and the one that it keeps open.
	root(t).await(`ss -Hxl src '*_%s.4294967292' | awk '$3 == 2' | grep .`, bobs.id)
	wantText(t, login(t, "alice").screen("true"), "Slurm did not answer for job "+bobs.id)
}

// Logins go on from before a job starts until after it has ended.
func TestLoginsRacingAJobsLifeEndWithItOrAreConfined(t *testing.T) {
	inLab(t)
	const rounds = 3
	outside := login(t, "alice")
	seen := map[bool]int{}
	for range rounds {
		id := outside.run("sbatch --parsable -o /dev/null --gres=gpu:1 " +
			"--wrap 'until [ -e end-$SLURM_JOB_ID ]; do sleep 0.2; done'")
		t.Cleanup(func() { cancel(t, id) })
		for joined, ended := false, false; !ended; {
			ended = joined && root(t).run("squeue -h -j %s", id) == ""
			out, err := connect(t, "alice", lab.PublicKey).Run(whereAmI + "; nohup sleep 3601 >/dev/null 2>&1 &")
			inJob := strings.Contains(out, "step_extern")
			switch {
			case err != nil && joined: // the job's end took it
			case err != nil:
				t.Fatal(err)
			case inJob && joined: // by now its stepd may be gone
				wantOpened(t, out, nodes(0))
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
