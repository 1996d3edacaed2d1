package e2e

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestEndOfABookingAndTheHandOver(t *testing.T) {
	inGuest(t)
	takeBookings(t, quickStrays+`notify_command = ['/bin/sh', '-c', 'cat >>"$0"', '/run/notices']`+
		"\nbooking.warn_before = ['4s']")
	alice, bob := login(t, "alice"), login(t, "bob")
	alices, bobs := alice.terminal(), bob.terminal()
	persistenced := holdAsService(t, "persistenced", "", "hold "+node(0))
	pids := strings.Fields(alice.run(`sessiond book --gpu-ids 0,1 --for 8s >/dev/null; `+
		`echo $(hold -b %s) $(hold -b -i -m %[1]s) $(hold -b %s) $(hold -b)`, node(0), node(1)))
	polite, stubborn, elsewhere, editor := pids[0], pids[1], pids[2], pids[3]

	alices.prints("Booking 1 ends in", "sessiond extend 1", "Booking 1 has ended", "nobody needs the GPU yet")
	alice.opens(noNodes)
	wantText(t, root(t).await("grep ending /run/notices"), `"user":"alice"`, `"booking":1`, "Booking 1 ends in")
	wantEqual(t, "GPUs that nothing holds come first", bob.book("--gpus 2").GPUs.String(), "2,3")
	wantAlive(t, map[string]string{"polite": polite, "stubborn": stubborn})

	wantText(t, bob.run("sessiond release; sessiond book --gpu-ids 0; try-open"),
		"You cannot use it yet", "is waiting for GPU 0: alice's process "+polite, "will get SIGTERM at",
		node(0)+" EPERM")
	bobs.prints("You have GPU 0 until")
	bob.opens(gpuNodes(0))
	wantEqual(t, "left when bob got it",
		root(t).run("ps -o pid=,state= -p %s,%s | grep -v Z; true", polite, stubborn), "")
	wantAlive(t, map[string]string{
		"on a GPU that nobody needs": elsewhere, "no holder": editor, "service": persistenced,
	})
	wantText(t, alice.run("sessiond why %s | xargs -0 | tr -s ' \n' ' '", stubborn),
		"was sent SIGTERM", "was sent SIGKILL", "bob's booking 3 needs it")
	if told := alice.run("sessiond why %s", polite); strings.Contains(told, "SIGKILL") {
		t.Errorf("a process that had ended was killed:\n%s", told)
	}

	changePolicy(t, "mode = 'booking'\nbooking.overrun = 'never'\n"+quickStrays+"strays.action = 'kill'")
	bob.run("sessiond book --gpu-ids 1 --at 3s")
	bobs.prints("Booking 4 should start now", "process "+elsewhere, "does not kill processes")
	bob.opens(gpuNodes(0))
	bob.run("sessiond release 4")
	wantAlive(t, map[string]string{"under never": elsewhere})
	changePolicy(t, "mode = 'booking'\nbooking.overrun = 'always'\n"+quickStrays)
	awaitEnded(t, elsewhere)
}

func TestReleasingAPartEndsNoWorkOnTheRest(t *testing.T) {
	inGuest(t)
	takeBookings(t, quickStrays+"booking.overrun = 'always'")
	alice, bob := login(t, "alice"), login(t, "bob")
	alice.run("sessiond book --gpu-ids 1-3")
	both, only := alice.hold("", 1, 2), alice.hold("", 3)
	wantText(t, alice.run("sessiond release --gpu-ids 2,3"),
		"Released GPUs 2,3", "has GPU 1 until", "it also has GPU 1 open")
	alice.opens(gpuNodes(1))
	wantEqual(t, "bob's booking", bob.book("--gpu-ids 2").State, api.Pending)
	awaitEnded(t, only)
	wantAlive(t, map[string]string{"on the rest too": both})
	bob.opens(noNodes)

	// She gets back the cards that she holds, although GPU 0 comes first.
	bob.run("sessiond release")
	wantEqual(t, "her own card", alice.book("").GPUs.String(), "2")
	alice.opens(gpuNodes(1, 2))
	wantAlive(t, map[string]string{"booked again": both})
}

func TestIdleBookingIsGivenBack(t *testing.T) {
	inGuest(t)
	takeBookings(t, quickStrays+"booking.idle_release = '5s'")
	alice := login(t, "alice")
	told := alice.terminal()
	holdAsService(t, "persistenced", "", "hold "+node(1))
	alice.run("sessiond book --gpu-ids 0 && hold -b %s && sessiond book --gpu-ids 1", node(0))
	told.prints("No process is using the GPUs of booking 2", "Booking 2 was released")
	alice.opens(gpuNodes(0))
}

// cpuQuota is a command that prints the kernel's limit on a user, in percent of a CPU.
func cpuQuota(uid string) string {
	return `cd /sys/fs/cgroup; { cat user.slice/user-` + uid + `.slice/cpu.max ||
		cat cpu/user.slice/user-` + uid + `.slice/cpu.cfs_quota_us; } 2>/dev/null |
		awk '$1 > 0 && $1 != "max" { print $1 / 1000; found = 1 } END { if (!found) print "none" }'`
}

func TestExclusiveBookingHoldsOthersBackAndLiftsHoweverItEnds(t *testing.T) {
	inGuest(t)
	// A generous share, or the others would take minutes to answer under emulation.
	const policy = "exempt.users = ['admin']\nbooking.exclusive_cpu_percent = 60\n"
	root(t).run("systemctl stop user-{1002,4000,5000,65534}.slice")
	takeBookings(t, policy)
	alice, bob, admin := login(t, "alice"), login(t, "bob"), login(t, "admin")
	root(t).run("systemctl set-property --runtime user-1001.slice CPUQuota=150%%") // the admin's own
	quotas := func(want string) {
		t.Helper()
		root(t).await(`got=$( (%s); (%s); (%s); (%s) ); echo $got; test "$(echo $got)" = %q`,
			cpuQuota("1000"), cpuQuota("1001"), cpuQuota("1002"), cpuQuota("1003"), want)
	}
	bobs := bob.terminal()

	wantText(t, alice.run("sessiond book --exclusive"),
		"alice has the whole machine until", "root", "exempt users (logged in now: admin)", "containers")
	alice.opens(allNodes)
	bobs.prints("alice has the whole machine until")
	quotas("none 120 none none")
	carol := login(t, "carol")
	wantText(t, carol.screen("true"), "alice has the whole machine until")
	quotas("none 60 60 none")
	throttled := `grep -h nr_throttled /sys/fs/cgroup/{,cpu/}user.slice/user-1001.slice/cpu.stat 2>/dev/null | ` +
		`cut -d' ' -f2`
	bob.run(`before=$(%s); timeout 50 sh -c 'while :; do :; done' & `+
		`until [ "$(%[1]s)" -gt $((before + 3)) ]; do sleep 0.1; done; kill $!`, throttled)

	changePolicy(t, "mode = 'booking'\n"+policy+"booking.exclusive_blocks_logins = true")
	login(t, "bob").isRefused("alice has the whole machine until")
	for _, user := range []string{"root", "admin", "alice"} {
		login(t, user).run("true")
	}
	t.Run("without the daemon", func(t *testing.T) {
		setModuleOptions(t, "timeout=2s")
		stopDaemon(t)
		login(t, "bob").isRefused("alice has the whole machine until")
	})
	alice.run("sessiond release")
	bobs.prints("can use all CPUs again")
	quotas("none 150 none none")
	login(t, "bob").run("true")

	// Its command is killed while the daemon is dead.
	alice.start(false, "sessiond run --exclusive hold").prints("whole machine")
	quotas("none 60 60 none")
	root(t).run("systemctl stop sessiond; pkill -KILL -x hold; systemctl start sessiond")
	quotas("none 150 none none")
	alice.run("sessiond book --exclusive --for 2s")
	alice.comesToOpen(noNodes)
	quotas("none 150 none none")
	admin.opens(allNodes)
}
