package e2e

import (
	"cmp"
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

const (
	chaosTimeout = 5 * time.Second // the module's default
	chaosPolicy  = killStrays + "exempt.users = ['admin']\nexempt.groups = ['directory-admins']\n" +
		"booking.max_duration = 0\n"
	// In the guest, one fault in so many cuts the power, so that a short run has none.
	powerCutEvery = 50
)

// fault is root's command that breaks something, and the one that mends it if that does not happen by itself.
type fault struct{ name, cause, mend string }

const mendPolicy = "sed -i '$d' " + policyFile + "; sessiond policy reload"

var (
	daemonKilled  = fault{"the daemon is killed", "systemctl kill -s KILL sessiond", ""}
	directoryDown = fault{"the group directory is down", loseGroups, findGroups}

	commonFaults = []fault{
		daemonKilled, directoryDown,
		{"the daemon is stopped", "systemctl stop sessiond", "systemctl start sessiond"},
		{"the daemon is frozen", "systemctl kill --kill-who=main -s STOP sessiond", "systemctl kill -s CONT sessiond"},
		{"the bus restarts", "systemctl restart dbus", "systemctl restart systemd-logind"}, // logind does not reconnect
		{"logind restarts", "systemctl restart systemd-logind", ""},
		{"slurmd restarts", "systemctl restart slurmd", ""},
		{"systemd executes itself again", "systemctl daemon-reexec", ""},
		{"the policy is broken at a reload", "echo '[' >>" + policyFile + "; ! sessiond policy reload", mendPolicy},
		{"the policy is broken at a start", "echo '[' >>" + policyFile + "; systemctl restart sessiond", mendPolicy},
		{"/run is full", fillRun, freeRun + "; systemctl daemon-reload"},
	}

	// A box shares the host's disk and clock. Its state directory is a small file system of its own.
	boxFaults = []fault{
		{"the state directory is full", "! cat /dev/zero >" + api.StateDir + "/filler",
			"rm " + api.StateDir + "/filler"},
	}
	guestFaults = []fault{
		{"the disk is full", "fallocate -l 8G /filler; cat /dev/zero >>/filler; true", "rm /filler"},
		{"the clock steps forward", "date -s '+10 minutes'", ""},
		{"the clock steps back", "date -s '-10 minutes'", ""},
	}
	// These outlast the workers' bookings. Slurm does not survive them, so they are made only beside bookings.
	briefClockSteps = []fault{
		{"the clock is 40 days ahead for 3 s", "date -s '+40 days'; sleep 3; date -s '-40 days'", ""},
		{"the clock is 5 days behind for 3 s", "date -s '-5 days'; sleep 3; date -s '+5 days'", ""},
	}
)

func numberFromEnv(t *testing.T, name, otherwise string) uint64 {
	t.Helper()
	n, err := strconv.ParseUint(cmp.Or(os.Getenv(name), otherwise), 10, 32)
	if err != nil {
		t.Fatal(name, err)
	}
	return n
}

// TestChaos has users go on working through CHAOS_FAULTS faults, or through each kind once. CHAOS_SEED decides
// the faults and what the users do, though not how the two interleave.
func TestChaos(t *testing.T) {
	inLab(t)
	if !machine(t).Native {
		chaos(t, slices.Concat(commonFaults, guestFaults), briefClockSteps)
		return
	}
	root(t).run("systemctl stop sessiond; mount -t tmpfs -o size=8m,mode=755 state %s; systemctl start sessiond",
		api.StateDir)
	chaos(t, slices.Concat(commonFaults, boxFaults), nil)
}

// TestChaosThatNeedsTheGuest is what a box leaves out: the clock, a real disk, and holders to be spared.
func TestChaosThatNeedsTheGuest(t *testing.T) {
	if !platform.Native {
		t.Skip("TestChaos has all of it")
	}
	inGuest(t)
	chaos(t, append([]fault{daemonKilled, directoryDown}, guestFaults...), briefClockSteps)
}

// chaos makes half of the faults under Slurm, and half with bookings.
func chaos(t *testing.T, faults, withBookingsOnly []fault) {
	seed, count := numberFromEnv(t, "CHAOS_SEED", "1"), int(numberFromEnv(t, "CHAOS_FAULTS", "0"))
	random := rand.New(rand.NewPCG(seed, 0))
	draw := func(kinds []fault, count int) (order []fault) {
		for len(order) < count {
			for _, i := range random.Perm(len(kinds)) {
				order = append(order, kinds[i])
			}
		}
		return order[:count]
	}
	underSlurm, withBookings := draw(faults, count/2), draw(slices.Concat(faults, withBookingsOnly), count-count/2)
	if count == 0 {
		each := draw(faults, len(faults))
		underSlurm, withBookings = each[:len(each)/2], slices.Concat(each[len(each)/2:], withBookingsOnly)
	}
	setModuleOptions(t, "debug")
	t.Run("under Slurm", func(t *testing.T) {
		setPolicy(t, "mode = 'slurm'\n"+chaosPolicy)
		undo(t, "scancel --partition=all; pkill -x hold; true")
		storm(t, underSlurm, seed, (*worker).useSlurm, func() func() {
			// After a step of the clock, sinfo can be wrong for minutes.
			return func() { root(t).run("%s; true", lab.ResumeNode) }
		})
	})
	t.Run("with bookings", func(t *testing.T) {
		takeBookings(t, chaosPolicy)
		lapsed := 0
		storm(t, withBookings, seed, (*worker).useBookings, func() func() { return bookBriefly(t, &lapsed) })
		t.Logf("%d bookings ran out during a fault, and were closed when it was over", lapsed)
		if lapsed == 0 {
			t.Error("none was seen to be taken back")
		}
	})
}

// bookBriefly gives Carol a GPU for less time than many faults last. Its check is that she has lost it by the time
// that the daemon answers again, with no wait. If the booking has not run out by then, root releases it.
func bookBriefly(t *testing.T, lapsed *int) (check func()) {
	const length, lateness = 2 * time.Second, time.Second / 2
	carol := login(t, "carol")
	// It fails if the daemon follows an earlier step of the clock at that very moment.
	booked := root(t).await("sessiond book --json --user carol --gpu-ids 2 --for %s --wait 2>/dev/null", length)
	b, overBy := decode[api.Receipt](t, booked).Booking, time.Now().Add(length+lateness)
	return func() {
		defer carol.Close()
		// A clock that was set back puts the end off, once the daemon follows it.
		if time.Now().After(overBy) && root(t).run("test $(date +%%s) -lt %d || echo over", b.Start.Unix()) == "over" {
			root(t).await("sessiond status")
			*lapsed++
		} else {
			root(t).run("sessiond release %d; true", b.ID)
		}
		carol.opens(noNodes)
	}
}

// holdersToSpare starts processes that have a right to their GPUs. In a box, nothing can hold one.
func holdersToSpare(t *testing.T) map[string]string {
	if machine(t).Native {
		return nil
	}
	return map[string]string{
		"a service":        holdAsService(t, "persistenced", "", "hold "+node(0)),
		"an exempt user's": login(t, "admin").hold("", 3), "an exempt group's": login(t, "dana").hold("", 3),
	}
}

// storm calls before ahead of each fault, and what that returns once the daemon is back.
func storm(t *testing.T, order []fault, seed uint64, work func(*worker, *lab.Login), before func() (after func())) {
	ctx, stop := context.WithCancel(t.Context())
	var working sync.WaitGroup
	defer working.Wait()
	defer stop()
	var workers []*worker
	for i, user := range []string{"alice", "bob"} {
		w := &worker{t: t, user: user, random: rand.New(rand.NewPCG(seed, uint64(i+1)))}
		workers = append(workers, w)
		working.Go(func() { w.run(ctx, work) })
	}
	var spared map[string]string
	var journal string
	for i, f := range order {
		if i%powerCutEvery == 0 {
			root(t).run("systemctl reset-failed; sync")
			cursor := root(t).run("journalctl -n1 --show-cursor | sed -n 's/^-- cursor: //p'")
			journal = "journalctl -q -o cat --cursor=" + strconv.Quote(cursor)
			spared = holdersToSpare(t)
		}
		after := before()
		t.Logf("fault %d: %s", i+1, f.name)
		root(t).run("systemctl reset-failed; { %s; } >/dev/null 2>&1", f.cause)
		admin := login(t, "root")
		admin.opens(allNodes)
		admin.Close()
		for _, w := range workers { // each meets the fault
			w.awaitRound()
		}
		root(t).await("%s", cmp.Or(f.mend, "true"))
		root(t).await("sessiond status")
		after()
		if spared != nil {
			wantAlive(t, spared)
		}
		if full := i%powerCutEvery == powerCutEvery-1; full || i == len(order)-1 {
			if wantPromptLogins(t, journal); full {
				endRound(t, workers)
			}
		}
		if t.Failed() {
			t.FailNow()
		}
	}
	for _, w := range workers {
		t.Logf("%s: %d logins, %d with a GPU", w.user, w.logins.Load(), w.withGPU.Load())
	}
}

// endRound comes after each powerCutEvery faults.
func endRound(t *testing.T, workers []*worker) {
	t.Helper()
	for _, w := range workers {
		w.wantProgress()
	}
	if !machine(t).Native {
		t.Log("the power is cut")
		if err := machine(t).CutPower(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
}

func wantPromptLogins(t *testing.T, journal string) {
	t.Helper()
	var slowest time.Duration
	times := strings.Fields(root(t).run(`%s | sed -nE 's/.*pam_sessiond.*decided in ([^:]*):.*/\1/p'`, journal))
	for _, spent := range times {
		d, err := time.ParseDuration(spent)
		if err != nil {
			t.Fatal(err)
		}
		slowest = max(slowest, d)
	}
	t.Logf("of %d logins, the module held none up for over %s", len(times), slowest)
	if slowest == 0 || slowest > chaosTimeout {
		t.Errorf("want some logins, all within %s", chaosTimeout)
	}
}
