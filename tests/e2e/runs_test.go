package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestOpenEndedRunOutlastsWaitersAndHearsOfItsEnd(t *testing.T) {
	inLab(t)
	takeBookings(t, "booking.default_duration = '4s'\nbooking.warn_before = ['2s']")
	alice, bob := login(t, "alice"), login(t, "bob")
	run := alice.start(false,
		`sessiond run --gpu-ids 0 -- sh -c 'echo $SESSIOND_BOOKING $SESSIOND_GPU_UUIDS; sleep 1h'`)
	run.prints("until the command ends", "1 "+status(t).GPUs[0].UUID)
	waiter := bob.book("--gpu-ids 0 --for 1h --detach")
	wantEqual(t, "the start is an estimate", waiter.Estimate, true)
	bob.Close()
	bob = login(t, "bob")
	eventually(t, func() error {
		if queue := status(t).Queue; len(queue) != 1 || queue[0].Start.Sub(waiter.Start) < 5*time.Second {
			return fmt.Errorf("the run has not passed the waiter's first place: %+v", queue)
		}
		return nil
	})
	alice.opens(gpuNodes(0))

	bob.run("sessiond release && sessiond book --gpu-ids 0 --at 7s --for 1h")
	run.prints("Run 1 will lose its GPUs at", "Booking 1 ends in", "Booking 1 has ended")
	if strings.Contains(run.Printed(), "sessiond extend") {
		t.Errorf("an extension would be refused:\n%s", run.Printed())
	}
	alice.opens(noNodes)
	bob.comesToOpen(gpuNodes(0))
}

func TestDetachedRunIsItsUsersAndOutlastsLoginAndDaemon(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	root(t).run("usermod -aG users alice")
	alice, bob := login(t, "alice"), login(t, "bob")
	bob.run("sessiond book --gpus 4")
	const facts = `id; pwd; umask; ulimit -Sn; ulimit -Hs; nice; printf %s "$SECRET" | od -c`
	want := alice.run(`mkdir 'my dir' && cd 'my dir' && umask 027 && ulimit -Sn 500 && ulimit -s 4096 &&
		export SECRET="$(printf 'hunter2 $x\377')" && nice sh -c '%s' &&
		nice sessiond run --detach --name base --gpu-ids 2 -- \
		sh -c 'echo once >>~/starts; %[1]s; try-open; cat /proc/self/cgroup
		until [ -e ~/go ]; do sleep 0.1; done; exit 7' >/dev/null`, facts)
	alice.Close()
	wantText(t, bob.run("sessiond bookings; sessiond release"), "queued (no. 1)", "base")
	root(t).await("test -s ~alice/starts && systemctl kill -s KILL sessiond")
	root(t).await("sessiond status")
	bob.fails(1, "sessiond logs base", "you have no detached run")
	bob.run("! grep -rs hunter2 /var/lib/sessiond /run/sessiond /run/systemd/transient ~alice/.local | grep .")

	alice = login(t, "alice")
	root(t).run("systemctl stop sessiond; touch ~alice/go")
	follower := alice.start(false, "sessiond logs base --follow")
	follower.exits(0)
	wantText(t, follower.Printed(), want, "user-1000.slice/sessiond-run-2-")
	wantOpened(t, follower.Printed(), gpuNodes(2))
	root(t).run("systemctl start sessiond")
	alice.fails(7, "sessiond wait base", "status 7")
	wantText(t, alice.run("sessiond history --csv"), "command ended,,base,7")
	wantEqual(t, "starts", alice.run("cat starts"), "once")
	root(t).await("! systemctl list-units --all | grep sessiond-run-")

	alice.run("sessiond run --detach --name long -- sh -c 'echo up; sleep 1h' && sessiond book")
	alice.await("sessiond logs long | grep up")
	alice.fails(125, "sessiond run --detach --name long true", "has not ended")
	bob.fails(1, "sessiond release 3", "belongs to alice")
	alice.run("sessiond release long 4")
	alice.fails(143, "sessiond wait long")
	wantText(t, alice.run("sessiond logs long"), "it was released")
	alice.comesToOpen(noNodes)
}

func TestSweepFromTheManualAndThroughAReboot(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	alice := login(t, "alice")
	terminal := alice.terminal()
	alice.run(`printf '%%s\r\n' '# rates' 'echo one' '' 'test -e mended || { touch mended; exit 3; }' \
		'echo $SESSIOND_INDEX' >sweep.txt`)
	out := alice.run("%s", example(t, "docs/runs.md", "Sweeps", "sh"))
	wantText(t, out, "has 3 runs", "==> 3: echo $SESSIOND_INDEX <==\n3", "1 of 3 runs did not succeed",
		"has 1 run.", "1 run succeeded")
	terminal.prints("2 of 3 runs succeeded")

	// Her own GPUs serve where none is free.
	root(t).run("sessiond book --user bob --gpus 2")
	alice.run(`sessiond book --gpus 2 && for i in 1 2 3 4; do echo "echo $i >>starts; test $i -gt 2 || sleep 1h"; done |
		sessiond run --detach --name long --each -`)
	alice.await("test $(wc -l <starts) = 2")
	wantText(t, alice.run("sessiond bookings"), "sweep, queued (no. 1)", "0 of 4 done, 0 failed, 2 running")
	if err := machine(t).Reboot(t.Context()); err != nil {
		t.Fatal(err)
	}
	alice = login(t, "alice")
	alice.fails(1, "sessiond wait long", "2 of 4 runs did not succeed")
	wantEqual(t, "starts", alice.run("sort starts | xargs"), "1 2 3 4")
	wantText(t, alice.run("sessiond history --csv"), "interrupted,,long[1],", "command ended,,long[4],0")
	alice.opens(gpuNodes(2, 3))
	alice.run("sessiond release --all")
	alice.opens(noNodes)
}

func TestGuestsOpenABookingsGPUsUntilItIsUnshared(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	alice, bob, carol := login(t, "alice"), login(t, "bob"), login(t, "carol")
	alice.fails(1, "sessiond book --with nobody-at-all", "knows no user")
	wantText(t, alice.run("sessiond book --gpus 2 --with bob"), "shared with bob")
	bob.opens(gpuNodes(0, 1))
	carol.opens(noNodes)
	for _, command := range []string{"release 1", "extend 1 --by 1h", "share carol --booking 1"} {
		bob.fails(1, "sessiond "+command, "belongs to alice")
	}
	alice.run("sessiond share carol && sessiond unshare bob")
	bob.opens(noNodes)
	carol.opens(gpuNodes(0, 1))
	wantText(t, login(t, "carol").screen("sessiond why"),
		"this login has GPUs 0,1", "you have booking 1 (shared by alice)")
	wantOpened(t, carol.run("sessiond run --gpu-ids 1 try-open"), gpuNodes(1))
	t.Run("without the daemon", func(t *testing.T) {
		setModuleOptions(t, "timeout=2s")
		stopDaemon(t)
		login(t, "carol").opens(gpuNodes(0, 1))
	})
	alice.run("sessiond release")
	carol.opens(noNodes)
}

func TestBookingWithoutLoadIsGivenBack(t *testing.T) {
	inLab(t)
	writeFile(t, "/usr/local/bin/nvidia-smi", `#!/bin/sh
		printf '00000000:00:%s.0, 40960, 81920, %s\n' 10 0 11 90 12 '[N/A]'`)
	root(t).run("chmod +x /usr/local/bin/nvidia-smi")
	takeBookings(t, "booking.idle_load_release = '4s'")
	alice := login(t, "alice")
	terminal := alice.terminal()
	root(t).run("sessiond book --user carol --gpu-ids 2 && sessiond book --user bob --gpu-ids 1")
	id := alice.book("--gpu-ids 0").ID
	terminal.prints("are not computing", "was released")
	alice.comesToOpen(noNodes)
	explanation := decode[api.Explanation](t, alice.run("sessiond why --json"))
	wantText(t, fmt.Sprint(explanation.Puzzles), fmt.Sprintf("idle Booking %d was released", id), "not computing")
	wantText(t, alice.run("sessiond report --csv")+"\n", "bob,1,0.00,0.00\n", "carol,1,0.00,\n")
	wantEqual(t, "bookings", len(decode[api.Bookings](t, alice.run("sessiond bookings --json")).Bookings), 2)
}

func TestRunHearsWhyItIsSignalledAndAGuestOverrunsAfterUnshare(t *testing.T) {
	inGuest(t)
	takeBookings(t, quickStrays)
	alice, bob := login(t, "alice"), login(t, "bob")
	alice.run("sessiond book --gpu-ids 0 --with bob")
	run := bob.start(false, "exec sessiond run --gpu-ids 0 -- hold %s", node(0))
	run.prints("uses GPU 0")
	pid := bob.await("pgrep -x hold")
	awaitHolder(t, pid, func(h api.Holder) bool { return h.Standing == api.Owner })

	writeFile(t, "/usr/local/bin/nvidia-smi",
		"#!/bin/sh\ncase $1 in *apps*) echo 00000000:00:10.0, "+pid+", 40960;; esac")
	root(t).await("chmod +x /usr/local/bin/nvidia-smi && sessiond status | grep -F 'hold (bob), 40.0G'")

	alice.run("sessiond unshare bob")
	run.prints("GPU 0 open, which alice shared until", "it was sent SIGTERM")
	awaitEnded(t, pid)
}
