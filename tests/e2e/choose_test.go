package e2e

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func forgetChoices(t *testing.T) { undo(t, "rm -rf /var/lib/sessiond/choices") }

func TestSeveralJobs(t *testing.T) {
	inLab(t)
	outside := login(t, "alice")
	older, newer := submit(t, "alice", "--gres=gpu:1"), submit(t, "alice", "--gres=gpu:2")
	bobs := submit(t, "bob", "--gres=gpu:1")

	t.Run("the newest is the default", func(t *testing.T) {
		login(t, "alice").isIn(newer)
		jobs := decode[api.Jobs](t, outside.run("sessiond job list --json"))
		if len(jobs.Jobs) != 2 || jobs.Jobs[1].ID.String() != older.id || jobs.Next.String() != newer.id {
			t.Errorf("got %+v", jobs)
		}
		wantEqual(t, "jobs that root sees", len(decode[api.Jobs](t, root(t).run("sessiond job list --json")).Jobs), 3)
	})

	t.Run("the policy can confine or deny", func(t *testing.T) {
		setPolicy(t, "slurm.several_jobs = 'confine'")
		alice := login(t, "alice")
		wantText(t, alice.screen("true"), "you have several jobs", "sessiond attach JOB")
		alice.isConfined()
		changePolicy(t, "slurm.several_jobs = 'deny'")
		login(t, "alice").isRefused("you have several jobs")
	})

	t.Run("the user's choice comes first", func(t *testing.T) {
		forgetChoices(t)
		outside := shell{outside.Login, t}
		wantText(t, outside.run("sessiond job use %s", older.id), "Your next login joins job "+older.id)
		root(t).run("systemctl restart sessiond")
		login(t, "alice").isIn(older)

		outside.fails(1, "sessiond job use "+bobs.id, "you have no job "+bobs.id)
		outside.run("sessiond job use none")
		alice := login(t, "alice")
		wantText(t, alice.screen("true"), "sessiond job use none", "sessiond attach")
		alice.isConfined()

		outside.run("sessiond job use auto")
		login(t, "alice").isIn(newer)
	})

	t.Run("the job that a connection comes from is next", func(t *testing.T) {
		root(t).run(`test -e /etc/ssh/inner ||
			{ ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/inner && cat /etc/ssh/inner.pub >>/etc/ssh/lab_keys; }
			for user in alice bob; do install -o $user -m 600 /etc/ssh/inner /home/$user/key; done`)
		writeFile(t, "/var/tmp/where", whereAmI)
		const hop = "sessiond attach %s -- ssh -i key -oStrictHostKeyChecking=no -oLogLevel=ERROR " +
			"alice@127.0.0.1 sh /var/tmp/where"
		outside := shell{outside.Login, t}
		wantInJob(t, outside.run(hop, older.id), older)
		wantInJob(t, login(t, "bob").run(hop, bobs.id), newer)

		freeze(t, mainPID(t, "slurmd"))
		wantInJob(t, outside.run(hop, older.id), newer)
	})
}

func TestAdoptionOnRequest(t *testing.T) {
	inLab(t)
	setPolicy(t, "[slurm]\nadopt = 'on-request'")
	j := submit(t, "alice", "--gres=gpu:1")
	outside := login(t, "alice")
	wantText(t, outside.screen("true"), "only on request", "sessiond attach")
	outside.isConfined()

	outside.run("sessiond job use %s", j.id)
	login(t, "alice").isIn(j)

	cancel(t, j.id)
	submit(t, "alice", "--gres=gpu:1")
	outside.isConfined()
	login(t, "alice").isConfined() // the request was for the other job
}

func TestAttach(t *testing.T) {
	inLab(t)
	alice := login(t, "alice")
	alice.fails(125, "sessiond attach", "you have no active jobs on this node")
	bobs, j := submit(t, "bob", "--gres=gpu:1"), submit(t, "alice", "--gres=gpu:2")
	writeFile(t, "/var/tmp/where", whereAmI)

	wantInJob(t, alice.run("sessiond attach -- sh /var/tmp/where"), j)
	wantEqual(t, "inherited variable",
		alice.run("CUDA_VISIBLE_DEVICES=3 sessiond attach -- sh -c 'echo ${CUDA_VISIBLE_DEVICES-unset}'"), "unset")
	alice.fails(42, "sessiond attach "+j.id+" -- sh -c 'exit 42'")
	alice.fails(127, "sessiond attach -- no-such-command", "no-such-command")
	alice.fails(125, "sessiond attach "+bobs.id+" -- try-open", "you have no job "+bobs.id)

	screen := alice.screen("echo outer $(tty); sessiond attach\n" +
		"echo; echo inner $(tty); sh /var/tmp/where; exit 7\necho status $?")
	wantInJob(t, screen, j)
	_, after, _ := strings.Cut(screen, "outer ")
	wantText(t, screen, "this shell is in job "+j.id+", with "+j.gpus().Phrase(),
		"inner "+strings.Fields(after)[0], "status 7")
	alice.isConfined()

	attached := alice.run("sessiond attach -- sleep 1h >/dev/null 2>&1 & echo $!")
	alice.await("grep step_extern /proc/%s/cgroup", attached)
	cancel(t, j.id)
	alice.await("! kill -0 %s", attached)
	alice.isConfined()
}

func TestAttachFromSallocJoinsItsJob(t *testing.T) {
	inLab(t)
	alice := login(t, "alice")
	writeFile(t, "/var/tmp/in-salloc", "try-open >before; sbatch -Q -o /dev/null --wrap 'sleep 1h'\n"+
		"until [ $(sessiond job list | grep -c running) = 2 ]; do sleep 0.2; done; sessiond attach -- try-open\n")
	wantOpened(t, alice.run("salloc -Q --gres=gpu:1 sh /var/tmp/in-salloc"), nodes(0))
	wantOpened(t, alice.run("cat before"), noNodes)
}

func TestWithoutJobDeny(t *testing.T) {
	inLab(t)
	setPolicy(t, "[login]\nwithout_job = 'deny'\n[exempt]\nusers = ['admin']")
	refused := login(t, "alice")
	refused.isRefused("you have no active jobs on this node")
	if _, err := refused.Dial("tcp", "127.0.0.1:22"); err == nil {
		t.Error("a refused login forwarded a port")
	}
	login(t, "admin").opens(allNodes)

	j := submit(t, "alice", "--gres=gpu:1")
	alice := login(t, "alice")
	alice.isIn(j)
	alice.fails(1, "sessiond job use none", "only inside a job")
	login(t, "bob").isRefused("you have no active jobs on this node")
}

func TestSlurmSettings(t *testing.T) {
	inLab(t)
	j := submit(t, "alice", "--gres=gpu:1")
	setPolicy(t, "slurm.node_name = 'lab'")
	login(t, "alice").isIn(j)
	changePolicy(t, "slurm.node_name = 'another'")
	login(t, "alice").isConfined()
	changePolicy(t, "slurm.services = ['login']")
	login(t, "alice").isConfined()

	changePolicy(t, "slurm.config = '/etc/absent.conf'")
	alice := login(t, "alice")
	wantText(t, alice.screen("true"), "/etc/absent.conf: no such file")
	alice.isConfined()
	changePolicy(t, "slurm.config = '/etc/absent.conf'\nslurm.lookup_failure = 'deny'")
	login(t, "alice").isRefused("/etc/absent.conf")

	changePolicy(t, "log_level = 'warning'\nlogin.without_job = 'deny'")
	journal := journalSince(t)
	login(t, "alice").isIn(j)
	login(t, "bob").isRefused()
	wantEqual(t, "logged", root(t).await("%s -o cat --output-fields=SESSIOND_OUTCOME | grep .", journal), "refused")
}
