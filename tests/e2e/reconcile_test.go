package e2e

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const (
	fillRun = "mount -o remount,size=$(($(df -k --output=used /run | tail -n1) + 64))k /run && " +
		"! cat /dev/zero >/run/filler"
	freeRun = "rm -f /run/filler; mount -o remount,size=256m /run"

	// Dana and her group are in a directory of their own. When that is empty, the C library says what it says of
	// an LDAP server that is down: not found.
	groupsFile = "/var/lib/extrausers/group"
	loseGroups = "mv " + groupsFile + " /root/group && touch " + groupsFile
	findGroups = "mv /root/group " + groupsFile
)

func TestFullRunGivesNoGPUAway(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	alice, bob := login(t, "alice"), login(t, "bob")
	alice.run("sessiond book --gpu-ids 0")
	root(t).run("%s", fillRun)
	alice.run("sessiond release")
	wantEqual(t, "bob's booking", bob.book("--gpu-ids 0").State, api.Pending)
	alice.opens(noNodes)
	alice.fails(1, "sessiond status", "user-1000.slice", "check whether /run is full")
	root(t).fails(1, "sessiond doctor", "check whether /run is full")

	// The daemon has no time to write the rule again before systemd reads it.
	root(t).run("systemctl kill --kill-who=main -s STOP sessiond; %s; systemctl daemon-reload", freeRun)
	alice.opens(noNodes)
	root(t).run("systemctl kill -s CONT sessiond")
	bob.comesToOpen(gpuNodes(0))
	root(t).await("sessiond status && systemctl daemon-reload")
	alice.opens(noNodes)
	bob.opens(gpuNodes(0))
}

func TestFloorAndRulesThatAreRemovedArePutBack(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	alice := login(t, "alice")
	alice.run("sessiond book --gpu-ids 0")
	root(t).run("rm -r %s /run/systemd/system.control/user-1000.slice.d && systemctl daemon-reload", api.FloorFile)
	root(t).await("test -e %s && grep -r 195: /run/systemd/system.control/user-1000.slice.d && sessiond status",
		api.FloorFile)
	alice.opens(gpuNodes(0))
}

func TestCronAndAtRunWithoutGPUsWhileTheDaemonIsDown(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	root(t).run(`sed -i 's/pam_sessiond.so$/& timeout=2s/' /etc/pam.d/cron /etc/pam.d/atd`)
	root(t).run("sessiond book --user bob --for 2s && systemctl stop sessiond && sleep 2") // his slice keeps the GPU
	wrapped, output := reporting(t, "PATH=/usr/local/bin:$PATH; "+whereAmI)
	root(t).run("echo '@reboot %s' | crontab -u alice - && rm -f /run/crond.reboot && systemctl restart cron", wrapped)
	for _, out := range []string{output(), runByAt(t, "bob", whereAmI)} {
		wantText(t, out, ":/user.slice/user-100")
		wantOpened(t, out, noNodes)
	}
}

func TestOddRequestsGetPlainAnswers(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	alice := login(t, "alice")
	alice.fails(1, "sessiond book --at 9999-12-31T23:59-12:00", "at most 14d ahead (horizon)")
	alice.fails(1, "sessiond book --until 9999-12-31T23:59-12:00", "give an earlier end")
	out := alice.run(`sessiond book --json --note $'\xc2\x9b2J\xe2\x80\xae'
		sessiond bookings --json; sessiond release --json; sessiond history --json`)
	wantEqual(t, "escaped notes", strings.Count(out, `"\u009b2J\u202e"`), 4)

	// The bus admits a connection by what it remembers of the account.
	dana := login(t, "dana")
	dana.run("sessiond status")
	root(t).run(": >/var/lib/extrausers/passwd")
	dana.fails(1, "sessiond book", "user 5000 has no account")
}

func TestHoldersThatCannotBeJudged(t *testing.T) {
	inGuest(t)
	takeBookings(t, killStrays+"exempt.groups = ['directory-admins']")
	alice, bob, dana := login(t, "alice"), login(t, "bob"), login(t, "dana")
	danas := dana.hold("", 3)

	t.Run("an idle MPS server, and nvidiactl alone", func(t *testing.T) {
		root(t).run("cp /usr/local/bin/hold /usr/local/bin/nvidia-cuda-mps-server")
		server := alice.run("sessiond book --gpu-ids 0 >/dev/null && nvidia-cuda-mps-server -b %s", node(0))
		control := alice.run("hold -b /dev/nvidiactl && sessiond release >/dev/null")
		bob.run("sessiond book --gpu-ids 0 --wait && sessiond release")
		awaitEnded(t, server)
		wantText(t, strings.Join(status(t).Warnings, "\n"), "process "+control+" (hold) has /dev/nvidiactl open")
	})
	t.Run("the group directory is down", func(t *testing.T) {
		root(t).run(loseGroups)
		undo(t, findGroups)
		awaitHolder(t, danas, func(h api.Holder) bool { return strings.Contains(h.Spared, "may be exempt") })
		root(t).run("for pass in 1 2 3; do sessiond reap; sleep 1; done")
		wantAlive(t, map[string]string{"exempt by group": danas})
	})
	t.Run("one user's lookups hang", func(t *testing.T) {
		root(t).run("cd /var/lib/extrausers; mv passwd /root/ && mkfifo passwd; sessiond reap")
		for range 3 {
			wantEqual(t, "another's booking", alice.book("--gpu-ids 1").State, api.Active)
			alice.run("sessiond release")
		}
		wantAlive(t, map[string]string{"hers": danas})
	})
}

func TestClockThatIsWrongForAMomentLosesNothing(t *testing.T) {
	inGuest(t)
	takeBookings(t, "")
	alice := login(t, "alice")
	before := alice.book("--gpu-ids 0")
	for _, days := range []string{"1", "-5"} {
		root(t).run("date -s '%s days'", days)
		root(t).await("sessiond status | grep 'the clock has been changed'")
		root(t).run("systemctl restart sessiond; date -s '%s days ago'", days)
	}
	after := decode[api.Receipt](t, alice.run("sessiond extend --json --by 1h")).Booking
	wantEqual(t, "its start", after.Start.Unix(), before.Start.Unix())
	alice.opens(gpuNodes(0))
}

// A reload looks all users up at once. extrausers, like other modules without initgroups, reads its file from one
// position for the whole process, so lookups in threads would miss groups or crash.
func TestUsersWhoAreLookedUpTogetherKeepTheirGroups(t *testing.T) {
	inLab(t)
	root(t).run(`{ seq -f 'filler%%g:x:6000:' 20000; cat %s; } >/root/group && cp /root/group %[1]s`, groupsFile)
	setPolicy(t, "exempt.groups = ['directory-admins']")
	for _, user := range []string{"alice", "bob", "carol", "admin"} {
		login(t, user)
	}
	dana, daemon := login(t, "dana"), mainPID(t, "sessiond")
	for range 10 {
		root(t).run("sessiond policy reload")
		dana.opens(allNodes)
	}
	wantEqual(t, "the daemon's process", mainPID(t, "sessiond"), daemon)
}
