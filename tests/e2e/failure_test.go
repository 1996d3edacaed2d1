package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const moduleFile = "/usr/lib/x86_64-linux-gnu/security/pam_sessiond.so"

func setModuleOptions(t *testing.T, options string) {
	t.Helper()
	keep(t, "/etc/pam.d/sshd")
	root(t).run(`sed -i 's/pam_sessiond.so$/& %s/' /etc/pam.d/sshd`, options)
}

var outages = map[string]func(*testing.T){
	"daemon stopped": stopDaemon,
	"daemon frozen": func(t *testing.T) {
		pid := mainPID(t, "sessiond")
		undo(t, "systemctl restart sessiond") // which also resets its watchdog
		freeze(t, pid)
	},
	"daemon started on a broken policy": func(t *testing.T) {
		keepPolicy(t)
		writeFile(t, policyFile, "[exempt]\nusers = ['alice'")
		root(t).run("systemctl restart sessiond")
	},
}

func TestOutageLetsAdminsInAndGivesNoGPUAway(t *testing.T) {
	inLab(t)
	setPolicy(t, "[exempt]\nusers = ['admin']\ngroups = ['directory-admins']")
	setModuleOptions(t, "timeout=3s")
	submit(t, "alice", "--gres=gpu:1")
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			begin(t)
			withAndWithoutPAMSystemd(t, func(t *testing.T, logind bool) {
				login(t, "root").opens(allNodes)
				wantEqual(t, "exempt by name", login(t, "admin").run("whoami"), "admin")
				wantEqual(t, "exempt by group", login(t, "dana").run("whoami"), "dana")
				alice := login(t, "alice")
				if logind || strings.Contains(name, "policy") {
					wantText(t, alice.screen("true"), "this login has no GPU")
					alice.isConfined()
				} else { // nothing has put it under the floor
					alice.isRefused("the GPUs could not be closed", "sessiond")
				}
			})
		})
	}
}

func TestOutageKeepsRefusingWhereAJobIsNeeded(t *testing.T) {
	inLab(t)
	setPolicy(t, "[exempt]\nusers = ['admin']\n[login]\nwithout_job = 'deny'")
	setModuleOptions(t, "timeout=3s")
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			begin(t)
			login(t, "bob").isRefused()
			login(t, "admin").run("true")
		})
	}
}

func TestFrozenDaemonIsGivenUpOnAndLeavesTheLoginAlone(t *testing.T) {
	inLab(t)
	const timeout = 5 * time.Second
	setModuleOptions(t, "debug")
	submit(t, "alice", "--gres=gpu:1")
	journal := journalSince(t)
	thaw := freeze(t, mainPID(t, "sessiond"))
	alice := login(t, "alice")
	wantText(t, alice.screen("true"), "sessiond did not answer in time")
	wantText(t, root(t).await("%s -o cat | grep alice", journal),
		"alice (sshd): confined: sessiond did not answer in time")

	spent := root(t).await(`journalctl -o cat -n1 -g 'pam_sessiond.*decided in' | ` +
		`sed -E 's/.*decided in ([^:]*):.*/\1/'`)
	if d, err := time.ParseDuration(spent); err != nil || d > timeout {
		t.Errorf("the module took %s, past its timeout of %s", spent, timeout)
	}

	thaw()
	wantText(t, alice.run("sessiond job list"), "running") // by now it has read the old request
	root(t).run("! pgrep -f '^sessiond tether'")
	alice.isConfined()
}

func TestFrozenBusLetsAdminsIn(t *testing.T) {
	inLab(t)
	setPolicy(t, "exempt.users = ['admin']")
	removePAMSystemd(t) // it would wait for the bus itself, for longer than we do
	freeze(t, root(t).run("pgrep -u messagebus | xargs"))
	login(t, "root").opens(allNodes)
	login(t, "admin").run("true")
	login(t, "alice").isRefused("did not answer in time")
}

func TestDaemonSaysThatItStartedOnABrokenPolicy(t *testing.T) {
	inLab(t)
	setPolicy(t, "gpus.unmanaged = ['00:10.0']")
	alice := login(t, "alice")
	journal := journalSince(t)
	outages["daemon started on a broken policy"](t)
	alice.opens(noNodes)
	alice.fails(1, "sessiond status", policyFile+":2:", "Nobody can book a GPU")
	wantText(t, root(t).run("systemctl show -p StatusText sessiond"), "Bad policy file")
	root(t).await("%s -p err | grep %s:2:", journal, policyFile)

	changePolicy(t, "gpus.unmanaged = ['00:10.0']")
	alice.opens(nodes(2))
	alice.run("sessiond status")
}

func TestSystemdBringsTheDaemonBack(t *testing.T) {
	inLab(t)
	writeFile(t, "/run/systemd/system/sessiond.service.d/quick.conf", "[Service]\nWatchdogSec=5\n")
	root(t).run("systemctl daemon-reload; systemctl restart sessiond")
	j := submit(t, "alice", "--gres=gpu:1")
	for _, signal := range []string{"KILL", "STOP"} {
		pid := mainPID(t, "sessiond")
		root(t).run("kill -%s %s", signal, pid)
		root(t).await("! kill -0 %s && sessiond status", pid)
		login(t, "alice").isIn(j)
	}
}

func TestRootLogsInWithoutTheModule(t *testing.T) {
	inLab(t)
	root(t).run("rm %s", moduleFile)
	login(t, "root").opens(allNodes)
	login(t, "alice").fails(254, "try-open")
}

// With the daemon away only the floor closes the GPUs, so this is where the proof decides.
func TestLoginThatCannotBeProvenIsRefused(t *testing.T) {
	inLab(t)
	setModuleOptions(t, "timeout=2s")
	stopDaemon(t)
	t.Run("the slice is open", func(t *testing.T) {
		root(t).run("systemctl set-property --runtime user-1002.slice 'DeviceAllow=/dev/char/195:3 r'")
		login(t, "carol").isRefused("the GPUs could not be closed")
	})
	t.Run("the probe nodes are gone", func(t *testing.T) {
		root(t).run("rm -r /var/lib/sessiond/probe")
		login(t, "alice").isRefused("the check of which GPUs this login can open has failed")
	})
}

func TestOnlyRootPlacesLoginsAndReloads(t *testing.T) {
	inLab(t)
	const call = "dbus-send --system --print-reply --dest=io.gpusessiond.Manager1 " +
		"/io/gpusessiond/Manager1 io.gpusessiond.Manager1.%s"
	alice := login(t, "alice")
	refusedBy := func(phrase string) {
		t.Helper()
		for _, method := range []string{`PlaceLogin 'string:{"uid":1003}'`, "PlaceParent string:{}",
			"RecordLogin string:{}", "ReloadPolicy", "Reap boolean:true"} {
			alice.fails(1, fmt.Sprintf(call, method), "AccessDenied", phrase)
		}
		alice.fails(1, "sessiond policy reload", "only root")
		alice.isConfined()
	}
	refusedBy(map[bool]string{false: "Rejected send message", true: "not authorized to send"}[platform.Broker])

	// The daemon checks for itself, should the bus policy be loosened.
	root(t).run("sed -i 's/<deny /<allow /' /etc/dbus-1/system.d/io.gpusessiond.Manager1.conf && systemctl reload dbus")
	refusedBy("only root may call this method")
}

func TestOneUsersCallsAreLimited(t *testing.T) {
	inLab(t)
	alice := login(t, "alice")
	freeze(t, submit(t, "alice", "").stepdPID(t)) // keeps each call under way
	const call = "dbus-send --system --print-reply --dest=io.gpusessiond.Manager1 " +
		"/io/gpusessiond/Manager1 io.gpusessiond.Manager1.ListJobs"
	wantText(t, alice.run("for i in $(seq 20); do %s 2>&1 & done; wait", call), "8 requests to sessiond under way")
}

func TestCommandRidesOutItsUsersFlood(t *testing.T) {
	inLab(t)
	alice := login(t, "alice")
	wantText(t, alice.run(`for _ in $(seq 2000); do
		busctl call io.gpusessiond.Manager1 /io/gpusessiond/Manager1 io.gpusessiond.Manager1 GetPolicy `+
		`2>&1 >/dev/null || break; done
		sessiond policy show`), "more than 4 requests a second", "enforce = true")
	login(t, "alice").isConfined()
}
