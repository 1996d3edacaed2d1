package e2e

import (
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const calendarFile = "/var/lib/sessiond/bookings.json"

func TestBookingSurvivesAPowerCutThatChangesTheMinors(t *testing.T) {
	inGuest(t)
	takeBookings(t, "")
	root(t).run("echo options standin_gpu minors=1,3,0,2 >/etc/modprobe.d/minors.conf; sync")
	alice := login(t, "alice")
	alice.start(false, "sessiond run --gpu-ids 3 hold").prints("has GPU 3")
	alice.run("sessiond book --gpu-ids 1 && sessiond release 2 && sessiond book --gpu-ids 0")
	alice.opens(nodes(1, 2))
	if err := machine(t).CutPower(t.Context()); err != nil {
		t.Fatal(err)
	}
	alice = login(t, "alice")
	alice.opens(nodes(1))
	wantEqual(t, "the card at minor 1", alice.run("grep -l 'Minor:.*1' /proc/driver/nvidia/gpus/*/information"),
		"/proc/driver/nvidia/gpus/0000:00:10.0/information")
	wantText(t, alice.run("sessiond history"), "released", "command ended")

	root(t).run("rmmod standin_gpu")
	root(t).await("sessiond status | grep 'booking 3 is for the card'")
	root(t).run("standin-gpus")
	alice.comesToOpen(nodes(1))
}

func TestBookingThatRanOutWhileTheDaemonWasAwayIsNotGrantedAgain(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	setModuleOptions(t, "timeout=2s")
	alice := login(t, "alice")
	end := root(t).run("sessiond book --user alice --for 3s --json && systemctl stop sessiond")
	root(t).await("test $(date +%%s) -gt %d", decode[api.Receipt](t, end).Booking.End.Unix())
	alice.opens(gpuNodes(0))
	login(t, "alice").isRefused("the GPUs could not be closed")

	// Frozen as soon as it is ready, it has had no time for a tick.
	root(t).run("systemctl start sessiond && pkill -STOP -xf '.*/sessiond daemon'")
	alice.opens(noNodes)
	root(t).await("pkill -CONT -xf '.*/sessiond daemon'; sessiond history | grep expired")
}

func TestFullDiskRefusesBookingsAndStillEndsThem(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	root(t).run("systemctl stop sessiond; mount -t tmpfs -o size=64k,mode=755 small /var/lib/sessiond; " +
		"systemctl start sessiond")
	alice := login(t, "alice")
	alice.run("sessiond book --gpu-ids 0")
	run := alice.start(false, "sessiond run --gpu-ids 2 hold")
	run.prints("has GPU 2")
	before := root(t).run("cat /dev/zero >/var/lib/sessiond/filler 2>/dev/null; cat %s", calendarFile)

	for _, command := range []string{"book --gpu-ids 1", "extend 1 --by 1h", "release 1"} {
		alice.fails(1, "sessiond "+command, "nothing was changed", "no space left on device")
	}
	alice.opens(gpuNodes(0, 2))
	alice.run("pkill -x hold")
	alice.comesToOpen(gpuNodes(0))
	alice.fails(1, "sessiond status", "the bookings cannot be saved")
	wantEqual(t, "the store", root(t).run("cat %s; rm /var/lib/sessiond/filler", calendarFile), before)
	wantText(t, alice.run("sessiond book --gpu-ids 1; sessiond history"), "Booking 3:", "command ended")
	alice.await("sessiond status")
	root(t).run("journalctl --sync")
	entries := root(t).run("journalctl -q -t sessiond -o cat | grep 'no space left' | cut -c1-20 | xargs")
	wantEqual(t, "the journal", entries, "the bookings cannot no longer a problem:")
}

func TestDamagedStoreIsKeptAndReported(t *testing.T) {
	inGuest(t)
	takeBookings(t, quickStrays+"strays.action = 'kill'")
	alice := login(t, "alice")
	alice.run("sessiond book --gpu-ids 0")
	training := alice.hold("", 0)
	damaged := root(t).run("systemctl stop sessiond; cp %s /root/good; truncate -s 100 %[1]s; "+
		"systemctl start sessiond; cat %[1]s", calendarFile)
	alice.opens(noNodes)
	alice.fails(1, "sessiond book", "the bookings are damaged", calendarFile, "Fix or restore it")
	alice.fails(1, "sessiond status", "the bookings are damaged")
	wantText(t, root(t).run("sessiond reap | xargs -0 | tr -s ' \n' ' '"),
		"process "+training, "will not be killed: the bookings cannot be read")
	wantEqual(t, "the file", root(t).run("cat %s", calendarFile), damaged)

	root(t).run("cp /root/good %s; sessiond policy reload", calendarFile)
	alice.opens(gpuNodes(0))
	wantAlive(t, map[string]string{"her training": training})
}
