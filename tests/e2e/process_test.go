package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

// processState prints all that a process inherits and that Go's runtime would change.
// It runs programs directly, since a shell changes its own signals.
const processState = `cat /proc/self/limits; ` +
	`grep -E '^(Sig(Blk|Ign)|Umask|Cpus_allowed:|NoNewPrivs)' /proc/self/status; ls /proc/self/fd`

func TestModuleLeavesNoTraceInTheLogin(t *testing.T) {
	inLab(t)
	states := func(t *testing.T) (all []string) {
		for _, auth := range allAuths {
			all = append(all, loginBy(t, "alice", auth).run(processState))
		}
		return append(all, runByAt(t, "alice", processState))
	}
	for name, setLimits := range map[string]string{
		"with pam_limits":    `printf 'alice %s nofile %s\n' soft 2000 hard 9000 >>/etc/security/limits.conf`,
		"without pam_limits": `sed -i /pam_limits/d /etc/pam.d/sshd /etc/pam.d/atd`,
	} {
		t.Run(name, func(t *testing.T) {
			keep(t, "/etc/pam.d /etc/security/limits.conf")
			root(t).run("%s", setLimits)
			with := states(t)
			root(t).run("sed -i '/pam_sessiond/d; /quiet uid eq 0/d' /etc/pam.d/sshd /etc/pam.d/atd")
			for i, without := range states(t) {
				wantText(t, without, "Max open files", "SigIgn")
				wantEqual(t, "process state", with[i], without)
			}
		})
	}
}

// hostState prints what Go's runtime would leave in the nearest ancestor that is not carol's, which is the process that
// opened the session. Its children are the login's one, and no zombie.
const hostState = `host=%s; while [ "$(ps -o euser= -p $host)" = carol ]; do host=$(ps -o ppid= -p $host | xargs); done
	grep -E '^(Threads|Sig(Blk|Ign|Cgt))' /proc/$host/status; cat /proc/$host/limits
	awk '/^VmSize/ { print "over 200 MB:", ($2 > 200000) }' /proc/$host/status
	echo descriptors: $(ls /proc/$host/fd | wc -l), children: $(ps -o stat= --ppid $host | cut -c1 | tr R S)`

// stateOfHost has start run a command in a session of carol's, and looks at that session's host.
func stateOfHost(t *testing.T, start func(command string)) string {
	t.Helper()
	writeFile(t, "/home/carol/wait", "exec sleep 1234\n")
	start("exec /bin/sh /home/carol/wait")
	pid := root(t).await("pgrep -u carol -xf 'sleep 1234'")
	defer root(t).await("kill %s 2>/dev/null; ! test -e /proc/%[1]s", pid)
	var state string
	eventually(t, func() error { // until the host has settled down to wait
		before := state
		if state = root(t).run(hostState, pid); state != before {
			return errors.New("the host keeps changing")
		}
		return nil
	})
	return state
}

func TestModuleLeavesNoTraceInItsHost(t *testing.T) {
	inLab(t)
	ways := map[string]func(command string){
		"cron": func(command string) {
			root(t).run("echo '@reboot %s' | crontab -u carol - && rm -f /run/crond.reboot && systemctl restart cron",
				command)
		},
		"at": func(command string) {
			root(t).run("cd /; echo %s | setpriv --reuid=carol --regid=carol --init-groups at now", command)
		},
		"login": func(command string) { // on a terminal, as the console's getty runs it
			writeFile(t, "/home/carol/.bash_profile", command+"\n")
			// sleep keeps the terminal open while util-linux's login closes and reopens it.
			root(t).run("systemd-run --quiet screen -Dm sh -c 'setsid -f sleep 1d; exec login -f carol'")
		},
	}
	for _, auth := range allAuths {
		ways[string(auth)] = func(command string) {
			if _, err := loginBy(t, "carol", auth).Start(command, false); err != nil {
				t.Fatal(err)
			}
		}
	}
	with := map[string]string{}
	for way, start := range ways {
		journal := journalSince(t)
		with[way] = stateOfHost(t, start)
		root(t).await("%s -o cat | grep '^carol (.*): confined'", journal)
		wantText(t, with[way], "Threads:\t1\n", "over 200 MB: 0", "children: S")
	}
	root(t).run("sed -i '/pam_sessiond/d; /quiet uid eq 0/d' /etc/pam.d/{sshd,cron,atd,login}")
	for way, start := range ways {
		wantEqual(t, way, with[way], stateOfHost(t, start))
	}
}

// Root's limits can only be raised where it has CAP_SYS_RESOURCE, and a box has no pids controller.
func TestUsersLimitsBindTheLoginAndNotTheModule(t *testing.T) {
	inGuest(t)
	const limits = "ulimit -Hd; ulimit -Hv; ulimit -Hs; ulimit -Hn; ulimit -Hu"
	root(t).run(`printf 'bob - %%s %%s\n' data 30000 as 1000000 stack 256 nofile 32 nproc 20 ` +
		`>>/etc/security/limits.conf`)
	for _, auth := range allAuths {
		bob := loginBy(t, "bob", auth)
		bob.isConfined()
		wantEqual(t, "limits", bob.run(limits), "30000\n1000000\n256\n32\n20")
		bob.Close()
	}
	out := runByAt(t, "bob", "ulimit -Hd; try-open")
	wantText(t, out, "30000\n")
	wantOpened(t, out, noNodes)

	// Room for two sshds and the command, which is what a login takes without the module.
	j := submit(t, "alice", "--gres=gpu:1")
	root(t).await("! ls -d /sys/fs/cgroup/user.slice/user-$(id -u bob).slice/*.scope")
	root(t).await("! loginctl --no-legend | grep -w alice | grep -v manager")
	root(t).run(`for user in alice bob; do slice=user-$(id -u $user).slice
		systemctl set-property --runtime $slice TasksMax=$(($(systemctl show --value -p TasksCurrent $slice) + 3))
		done`)
	wantOpened(t, login(t, "bob").run("exec try-open"), noNodes)
	wantOpened(t, login(t, "alice").run("exec try-open"), j.nodes) // on cgroup v1 the limit follows her into the job
}

// signalChild sends a signal to the next child of the module, which must be waiting for a frozen daemon.
func signalChild(t *testing.T, signal string) {
	t.Helper()
	root(t).run(`systemd-run --quiet sh -c 'until pid=$(pgrep -x pam_sessiond) &&
		[ $(ls /proc/$$pid/task | wc -l) -gt 1 ]; do sleep 0.02; done; kill -%s $$pid'`, signal)
}

func TestModuleThatFailsRefusesAllButTheExempt(t *testing.T) {
	inLab(t)
	setPolicy(t, "[exempt]\nusers = ['admin']\ngroups = ['directory-admins']")
	setModuleOptions(t, "timeout=3s")
	submit(t, "alice", "--gres=gpu:1")
	thaw := freeze(t, mainPID(t, "sessiond"))
	for signal, reason := range map[string]string{
		"KILL": "crashed", "ABRT": "crashed", "STOP": "did not finish in time",
	} {
		signalChild(t, signal)
		login(t, "alice").isRefused("the process that checks this login " + reason)
		for _, user := range []string{"admin", "dana"} {
			signalChild(t, signal)
			login(t, user).run("true")
			root(t).await("journalctl -o cat | grep '%s is let in unchecked: .* %s'", user, reason)
		}
		root(t).run("! pgrep -x pam_sessiond")
	}
	thaw()

	// Without that capability the user's hard limit binds the child too, and Go cannot start.
	writeFile(t, "/etc/systemd/system/ssh.service.d/limits.conf",
		"[Service]\nCapabilityBoundingSet=~CAP_SYS_RESOURCE\n")
	root(t).run(`echo '* - as 300000' >>/etc/security/limits.conf; systemctl daemon-reload; systemctl restart ssh`)
	login(t, "alice").isRefused("crashed")
	root(t).await("journalctl -o cat | grep 'limits.conf.*CAP_SYS_RESOURCE'")
	login(t, "dana").run("true")
	login(t, "root").opens(allNodes)
	changePolicy(t, "enforce = false")
	login(t, "alice").run("true")
}

func TestOnlyTheCallersOwnParentIsPlaced(t *testing.T) {
	inLab(t)
	const call = `busctl call io.gpusessiond.Manager1 /io/gpusessiond/Manager1 io.gpusessiond.Manager1 PlaceParent s \
		"{\"uid\":$(id -u bob),\"pid\":%s,\"deadline\":9000000000000000000}"`
	admin := login(t, "root")
	other := admin.run("setsid sleep 1d >/dev/null 2>&1 & echo $!")
	for _, pid := range []string{other, "1", "0"} {
		admin.fails(1, fmt.Sprintf(call, pid), "process "+pid)
	}
	wantText(t, admin.run("cat /proc/%s/cgroup", other), "/user-0.slice/")
	wantOpened(t, admin.run(call+"; try-open", "$$"), noNodes)
}

func TestAnotherPAMApplicationOpensSessionsInTurn(t *testing.T) {
	inLab(t)
	installTool(t, "pamsession")
	writeFile(t, "/etc/pam.d/notebook", "session required pam_sessiond.so no-such-option\n")
	out := login(t, "root").run("pamsession notebook alice try-open")
	wantOpened(t, out, noNodes)
	wantEqual(t, "greetings", strings.Count(out, "this login has no GPU"), 1)
	root(t).await(`journalctl -t pamsession | grep 'ignoring "no-such-option"'`)

	stopDaemon(t) // root needs neither the daemon nor the jump
	wantOpened(t, login(t, "root").run("pamsession notebook root try-open"), allNodes)
}
