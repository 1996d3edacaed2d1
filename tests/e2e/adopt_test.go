package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLoginJoinsItsJob(t *testing.T) {
	inLab(t)
	submit(t, "bob", "--gres=gpu:1") // so that alice's minors do not start at 0
	withAndWithoutPAMSystemd(t, func(t *testing.T, logind bool) {
		j := submit(t, "alice", "--gres=gpu:2")
		if !slices.Equal(j.nodes, nodes(1, 2)) {
			t.Fatalf("the job itself opens %q", j.nodes)
		}
		var logins []shell
		for _, auth := range allAuths {
			alice := loginBy(t, "alice", auth)
			wantText(t, alice.screen("true"),
				fmt.Sprintf("this login is in job %s, with GPUs 0,3. It ends when the job ends.", j.id))
			alice.isIn(j)
			logins = append(logins, alice)
		}

		alice := logins[0]
		wantEqual(t, "CUDA_VISIBLE_DEVICES", alice.run("echo ${CUDA_VISIBLE_DEVICES-unset}"), "unset")
		sshd := alice.run("echo $PPID")
		pids := root(t).run("scontrol listpids %s", j.id)
		if !regexp.MustCompile(`(?m)^` + sshd + ` +` + j.id).MatchString(pids) {
			t.Errorf("process %s is not in:\n%s", sshd, pids)
		}
		if logind {
			wantEqual(t, "logind's state",
				root(t).run("loginctl show-session --value -p State %s", alice.run("echo $XDG_SESSION_ID")), "active")
			wantEqual(t, "runtime directory",
				alice.run(`test -w "$XDG_RUNTIME_DIR" && echo "$XDG_RUNTIME_DIR"`), "/run/user/1000")
			wantText(t, alice.run("systemctl --user show -p Version"), "Version=")
		}
		wantText(t, alice.run("sessiond sessions"), "job "+j.id, "0,3")
		login(t, "carol").isConfined()

		background := alice.run("setsid nohup sleep 1h >/dev/null 2>&1 & echo $!")
		cancel(t, j.id)
		for _, alice := range logins {
			alice.awaitDisconnect()
		}
		root(t).await("! kill -0 %s && ! pgrep -f '^sessiond tether'", background)
		login(t, "alice").isConfined()
	})
}

func TestLoginInACPUJobOpensNoGPU(t *testing.T) {
	inLab(t)
	j := submit(t, "alice", "")
	withAndWithoutPAMSystemd(t, func(t *testing.T, _ bool) {
		alice := login(t, "alice")
		wantText(t, alice.screen("true"), "is in job "+j.id+", with no GPU")
		alice.isIn(job{j.id, sharedNodes})
	})
}

func TestJobThatCanOpenOthersGPUsIsNotJoined(t *testing.T) {
	inLab(t)
	t.Run("ConstrainDevices=no", func(t *testing.T) {
		reconfigureSlurm(t, "echo ConstrainDevices=no >cgroup.conf")
		j := submit(t, "alice", "--gres=gpu:1")
		if !slices.Equal(j.nodes, allNodes) {
			t.Fatalf("the job itself opens only %q", j.nodes)
		}
		// The job keeps running without a filter, whatever the file says from now on.
		root(t).run("echo ConstrainDevices=yes >/etc/slurm/cgroup.conf")
		withAndWithoutPAMSystemd(t, func(t *testing.T, _ bool) {
			alice := login(t, "alice")
			wantText(t, alice.screen("true"), "has no GPU: it cannot join job "+j.id, "ConstrainDevices=yes")
			alice.isConfined()
			alice.fails(125, "sessiond attach -- true", "ConstrainDevices=yes")
		})
		setPolicy(t, "[slurm]\nadopt_failure = 'deny'")
		login(t, "alice").isRefused("cannot join job " + j.id)
	})

	t.Run("GRES misses a GPU", func(t *testing.T) {
		reconfigureSlurm(t, "sed -i s/0-3/0-2/ gres.conf", "sed -i s/gpu:4/gpu:3/ slurm.conf")
		j := submit(t, "alice", "")
		alice := login(t, "alice")
		wantText(t, alice.screen("true"), "gres.conf does not list /dev/nvidia3")
		alice.isConfined()
		wantText(t, alice.run("sessiond status"),
			"warning: no login can join a job: gres.conf does not list /dev/nvidia3")

		setPolicy(t, `gpus.unmanaged = ["00:11.0", "00:13.0", "00:12.0"]`)
		login(t, "alice").isIn(job{j.id, nodes(3)})
	})
}

func TestPlacementsSurviveRestarts(t *testing.T) {
	inLab(t)
	j := submit(t, "alice", "--gres=gpu:2")
	withAndWithoutPAMSystemd(t, func(t *testing.T, _ bool) {
		alice, bob := login(t, "alice"), login(t, "bob")
		for _, command := range []string{"systemctl daemon-reload", "systemctl restart sessiond"} {
			root(t).run("%s", command)
			alice.isIn(j)
			bob.isConfined()
			login(t, "alice").isIn(j)
			login(t, "bob").isConfined()
		}
		wantText(t, bob.run("sessiond sessions"), "job "+j.id)
	})
}

func TestAdoptionNeedsNoController(t *testing.T) {
	inLab(t)
	j := submit(t, "alice", "--gres=gpu:1")
	root(t).run("systemctl stop slurmctld")
	login(t, "alice").isIn(j)
}

func TestConfiglessSlurm(t *testing.T) {
	inLab(t)
	const dropIn = "/run/systemd/system/slurm%s.service.d/configless.conf"
	writeFile(t, fmt.Sprintf(dropIn, "ctld"),
		"[Unit]\nConditionPathExists=\n[Service]\nEnvironment=SLURM_CONF=/etc/slurm-controller/slurm.conf\n")
	writeFile(t, fmt.Sprintf(dropIn, "d"),
		"[Unit]\nConditionPathExists=\n[Service]\n"+
			"Environment=SLURMD_OPTIONS=--conf-server=127.0.0.1\nRestart=on-failure\n")
	root(t).run("mv /etc/slurm /etc/slurm-controller; systemctl daemon-reload; systemctl restart slurmctld")
	root(t).await("SLURM_CONF=/etc/slurm-controller/slurm.conf sinfo")
	root(t).run("systemctl restart slurmd")
	root(t).await("test -e /run/slurm/conf/slurm.conf && scontrol show slurmd")

	j := submit(t, "alice", "--gres=gpu:1")
	login(t, "alice").isIn(j)
}

func TestLoginGetsTheJobsDisplay(t *testing.T) {
	inLab(t)
	alice := login(t, "alice")
	alice.run("xauth -q add lab/unix:42 . 00112233445566778899aabbccddeeff 2>/dev/null; " +
		"DISPLAY=localhost:42 srun --x11 sh -c 'echo $SLURM_JOB_ID $DISPLAY $XAUTHORITY; exec sleep 1h' " +
		">x11 2>&1 </dev/null &")
	var id, display, authority string
	if _, err := fmt.Sscan(alice.await("grep . x11"), &id, &display, &authority); err != nil {
		t.Fatalf("%v: %s", err, alice.run("cat x11"))
	}

	const show = `echo "$SLURM_JOB_ID ${DISPLAY-none} ${XAUTHORITY-none}"`
	wantEqual(t, "variables", login(t, "alice").run(show), id+" "+display+" "+authority)
	setPolicy(t, "slurm.x11 = false")
	wantEqual(t, "variables without x11", login(t, "alice").run(show), id+" none none")
}

// renewNamespaceIDs lets Slurm bind a job's mount namespace, which must have a higher id than the box's own.
// Linux 6.18 gives each CPU 4,096 ids at a time, so this uses up the older ones with unshare(CLONE_NEWUTS).
func renewNamespaceIDs(t *testing.T) {
	t.Helper()
	root(t).run(`for cpu in $(lscpu --online --parse=cpu | grep -v '#'); do taskset -c $cpu true || continue
		taskset -c $cpu perl -e 'syscall(%d, %d) == 0 or die $! for 1..4096' || exit; done`,
		unix.SYS_UNSHARE, unix.CLONE_NEWUTS)
}

func TestLoginJoinsTheJobsUserNamespace(t *testing.T) {
	if platform.Suite != "forky" {
		t.Skip("namespace/linux needs Slurm 25.11")
	}
	inLab(t)
	writeFile(t, "/etc/slurm/namespace.yaml", `defaults:
  auto_base_path: true
  base_path: /var/spool/job-tmp
  clone_ns_flags: [CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER]
`)
	renewNamespaceIDs(t)
	reconfigureSlurm(t, "echo NamespaceType=namespace/linux >>slurm.conf")
	const namespaces = "readlink /proc/self/ns/user /proc/self/ns/pid /proc/self/ns/mnt"
	id := sbatch(t, "alice", "--gres=gpu:1 --wrap '"+namespaces+" >/tmp/of-the-job; "+jobScript+"'")
	j := awaitJob(t, id)
	outside := root(t).run("readlink /proc/self/ns/user")
	var alice shell
	for _, auth := range allAuths {
		alice = loginBy(t, "alice", auth)
		wantText(t, alice.screen("tty"), "is in job "+id, "/dev/pts/")
		alice.isIn(j)
		inside := alice.run(namespaces)
		wantEqual(t, "namespaces", inside, alice.run("cat /tmp/of-the-job"))
		wantEqual(t, "it has the machine's user namespace", strings.Contains(inside, outside), false)
	}
	root(t).run("scancel %s", id)
	alice.awaitDisconnect()
	root(t).await("! squeue -h | grep .")
}

func TestLoginSeesTheJobsPrivateTmp(t *testing.T) {
	inLab(t)
	renewNamespaceIDs(t)
	reconfigureSlurm(t, "echo JobContainerType=job_container/tmpfs >>slurm.conf",
		`printf '%s\n' AutoBasePath=true BasePath=/var/spool/job-tmp >job_container.conf`)
	id := sbatch(t, "alice", "--gres=gpu:1 --wrap 'echo private >/tmp/of-the-job; "+jobScript+"'")
	j := awaitJob(t, id)
	root(t).run("! test -e /tmp/of-the-job")
	for _, auth := range allAuths {
		alice := loginBy(t, "alice", auth)
		alice.isIn(j)
		wantEqual(t, "the job's file", alice.run("cat /tmp/of-the-job"), "private")
	}
	wantText(t, login(t, "alice").run("sessiond attach -- true"), "cannot join the job's namespaces")

	setPolicy(t, "slurm.join_container = false")
	alice := login(t, "alice")
	alice.isIn(j)
	alice.run("! test -e /tmp/of-the-job")
}

func TestLogindEndsAnAdoptedLogin(t *testing.T) {
	inLab(t)
	j := submit(t, "alice", "--gres=gpu:1")
	left := login(t, "alice")
	session := left.run("echo $XDG_SESSION_ID")
	left.Close()
	root(t).await("! loginctl show-session %s", session)

	first, second, third := login(t, "alice"), login(t, "alice"), login(t, "alice")
	root(t).run("systemctl restart sessiond") // the tethers must not depend on it

	root(t).run("loginctl terminate-session %s", first.run("echo $XDG_SESSION_ID"))
	first.awaitDisconnect()
	second.isIn(j)

	root(t).run("loginctl kill-session %s", second.run("echo $XDG_SESSION_ID"))
	second.awaitDisconnect()
	third.isIn(j)

	root(t).run("loginctl terminate-user alice")
	third.awaitDisconnect()
	root(t).await(`test -z "$(loginctl show-user --value -p Sessions alice 2>/dev/null)"`)
	wantEqual(t, "the job", root(t).run("squeue -h -j %s -o %%T", j.id), "RUNNING")
	login(t, "alice").isIn(j)
}

func TestMultiplexersKeepTheJobsGPUs(t *testing.T) {
	inLab(t)
	j := submit(t, "alice", "--gres=gpu:2")
	alice := login(t, "alice")
	// A pane is moved, if at all, just after it starts; so it reports only when it is asked to.
	writeFile(t, "/var/tmp/pane", "read -r _ <$1.go; { "+whereAmI+"; } >$1.new; mv $1.new $1; exec sleep 1h\n")
	alice.run("rm -f tmux* screen*; mkfifo tmux.go screen.go")
	alice.run("tmux new-session -d sh /var/tmp/pane tmux && tmux list-panes && screen -dm sh /var/tmp/pane screen")
	alice.Close()

	alice = login(t, "alice")
	for _, name := range []string{"tmux", "screen"} {
		alice.run("echo >%s.go", name)
		wantInJob(t, alice.await("cat %s", name), j)
	}
	cancel(t, j.id)
	root(t).await("! pgrep -u alice -i 'tmux|screen|sleep'")
}
