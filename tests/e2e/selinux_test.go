package e2e

import (
	"testing"
)

// One test has it all, since the emulator takes a minute each time that it compiles the policy.
func TestMainJobUnderSELinux(t *testing.T) {
	if !platform.SELinux {
		t.Skip("LAB_SELINUX=enforcing runs it")
	}
	inBareGuest(t)
	// So that a login without a job makes the module run the account stack again.
	root(t).run(`printf 'account %%s\n' 'sufficient pam_localuser.so' 'required pam_slurm_adopt.so' >>/etc/pam.d/sshd`)
	install(t)
	root(t).run("grep ask_account /etc/pam.d/sshd")
	wantEqual(t, "SELinux", root(t).run("getenforce"), "Enforcing")
	reconfigureSlurm(t, "echo JobContainerType=job_container/tmpfs >>slurm.conf",
		`printf '%s\n' AutoBasePath=true BasePath=/var/spool/job-tmp >job_container.conf`)
	j := awaitJob(t, sbatch(t, "alice", "--gres=gpu:1 --wrap 'echo private >/tmp/of-the-job; "+jobScript+"'"))
	for _, auth := range allAuths {
		alice := loginBy(t, "alice", auth)
		alice.isIn(j)
		wantEqual(t, "the job's file", alice.run("cat /tmp/of-the-job"), "private")
	}
	bob := login(t, "bob")
	bob.isConfined()
	wantText(t, root(t).run("ps -o label= -p %s", bob.run("echo $PPID")), ":sshd_t:")
	root(t).run("chcon -R -t cron_spool_t /var/spool/cron") // the lab's disk has no labels there
	wantOpened(t, runByCron(t, "bob", "try-open"), noNodes)
	wantText(t, root(t).run("sessiond doctor"), "SELinux has this version's policy module")
	cancel(t, j.id)

	takeBookings(t, "")
	bob.book("--gpu-ids 1")
	wantText(t, login(t, "bob").screen("true"), "this login has GPU 1: booking 1")
	holder := bob.hold("-m", 1)
	wantText(t, bob.await("sessiond status | grep %s", holder), "hold")
	t.Run("without the daemon", func(t *testing.T) {
		stopDaemon(t)
		login(t, "bob").opens(gpuNodes(1)) // by the fallback file
	})

	// Without the policy module real logins fail, and so must the trial.
	root(t).run("semodule -r sessiond")
	login(t, "carol").isRefused()
	root(t).fails(1, "sessiond doctor", "a trial login as nobody", "SELinux lacks this version's policy module")
	root(t).run("sessiond enable")
	login(t, "carol").isConfined()

	root(t).run("sessiond disable && ! semodule -l | grep sessiond")
	login(t, "carol").opens(allNodes)
}
