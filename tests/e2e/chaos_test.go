package e2e

import (
	"cmp"
	"context"
	"math/rand/v2"
	"os"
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
	chaosPolicy  = killStrays + "exempt.users = ['admin']\nbooking.max_duration = 0\n"
	// One fault in so many cuts the power, so that a short run has none.
	powerCutEvery = 50
)

// fault is root's command that breaks something, and the one that mends it if that does not happen by itself.
type fault struct{ name, cause, mend string }

var faults = []fault{
	{"the daemon is killed", "systemctl kill -s KILL sessiond", ""},
	{"the daemon is stopped", "systemctl stop sessiond", "systemctl start sessiond"},
	{"the daemon is frozen", "systemctl kill --kill-who=main -s STOP sessiond", "systemctl kill -s CONT sessiond"},
	{"the bus restarts", "systemctl restart dbus", "systemctl restart systemd-logind"}, // logind does not reconnect
	{"logind restarts", "systemctl restart systemd-logind", ""},
	{"slurmd restarts", "systemctl restart slurmd", ""},
	{"systemd executes itself again", "systemctl daemon-reexec", ""},
	{"the policy is broken at a reload", "echo '[' >>" + policyFile + "; ! sessiond policy reload", "sed -i '$d' " + policyFile + "; sessiond policy reload"},
	{"the policy is broken at a start", "echo '[' >>" + policyFile + "; systemctl restart sessiond", "sed -i '$d' " + policyFile + "; sessiond policy reload"},
	{"the disk is full", "fallocate -l 8G /filler; cat /dev/zero >>/filler; true", "rm /filler"},
	{"the clock steps forward", "date -s '+10 minutes'", ""},
	{"the clock steps back", "date -s '-10 minutes'", ""},
}

func numberFromEnv(t *testing.T, name, otherwise string) uint64 {
	t.Helper()
	n, err := strconv.ParseUint(cmp.Or(os.Getenv(name), otherwise), 10, 32)
	if err != nil {
		t.Fatal(name, err)
	}
	return n
}

// TestChaos has users go on working through CHAOS_FAULTS faults. CHAOS_SEED decides the faults and
// what the users do, though not how the two interleave.
func TestChaos(t *testing.T) {
	inGuest(t)
	seed, count := numberFromEnv(t, "CHAOS_SEED", "1"), int(numberFromEnv(t, "CHAOS_FAULTS", strconv.Itoa(len(faults))))
	random := rand.New(rand.NewPCG(seed, 0))
	var order []fault
	for len(order) < count {
		for _, i := range random.Perm(len(faults)) {
			order = append(order, faults[i])
		}
	}
	setModuleOptions(t, "debug")
	t.Run("under Slurm", func(t *testing.T) {
		setPolicy(t, "mode = 'slurm'\n"+chaosPolicy)
		undo(t, "scancel --partition=all; pkill -x hold; true")
		storm(t, order[:count/2], seed, (*worker).useSlurm, func() func() {
			return func() { root(t).run("%s; true", lab.ResumeNode) } // after a step of the clock, sinfo can be wrong for minutes
		})
	})
	t.Run("with bookings", func(t *testing.T) {
		takeBookings(t, chaosPolicy)
		lapsed := 0
		storm(t, order[count/2:count], seed, (*worker).useBookings, func() func() { return bookBriefly(t, &lapsed) })
		if t.Logf("%d bookings ran out during a fault", lapsed); lapsed == 0 {
			t.Error("none was seen to be taken back")
		}
	})
}

// bookBriefly gives Dana a GPU for less time than most faults last. Its check is that she has lost it since.
func bookBriefly(t *testing.T, lapsed *int) (check func()) {
	dana := login(t, "dana")
	b := decode[api.Receipt](t, root(t).run("sessiond book --json --user dana --gpu-ids 2 --for 2s --wait")).Booking
	return func() {
		defer dana.Close()
		if root(t).run("test $(date +%%s) -gt %d && echo over || sessiond release %d || true", b.End.Unix(), b.ID) == "over" {
			*lapsed++
		}
		dana.comesToOpen(noNodes)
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
		if spared == nil {
			root(t).run("systemctl reset-failed; sync")
			journal = "journalctl -q -o cat --cursor=" + strconv.Quote(root(t).run("journalctl -n1 --show-cursor | sed -n 's/^-- cursor: //p'"))
			spared = map[string]string{"a service": holdAsService(t, "persistenced", "", "hold "+node(0)), "an exempt user's": login(t, "admin").hold("", 3)}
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
		wantAlive(t, spared)
		if cut := i%powerCutEvery == powerCutEvery-1; cut || i == len(order)-1 {
			wantPromptLogins(t, journal)
			if spared = nil; cut {
				for _, w := range workers {
					w.wantProgress()
				}
				t.Log("the power is cut")
				if err := machine(t).CutPower(t.Context()); err != nil {
					t.Fatal(err)
				}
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
	if t.Logf("of %d logins, the module held none up for over %s", len(times), slowest); slowest == 0 || slowest > chaosTimeout {
		t.Errorf("want some logins, all within %s", chaosTimeout)
	}
}
