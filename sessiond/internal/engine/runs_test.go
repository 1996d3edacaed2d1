package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// party is who has been let onto a GPU since its owner last changed.
type party struct {
	owner api.UID
	users []api.UID
}

func (d daemon) noteParties(s *state.State) {
	d.locked(func() {
		for _, b := range s.Active() {
			for _, gpu := range b.GPUs {
				if p := d.parties[gpu.Index]; d.life.Err() == nil && !b.Nested {
					if p.owner != b.UID {
						p = party{owner: b.UID}
					}
					p.users = slices.Compact(slices.Sorted(slices.Values(append(p.users, b.Users()...))))
					d.parties[gpu.Index] = p
				}
			}
		}
	})
}

func (m *machine) together(a, b api.UID, gpu int) bool {
	users := m.parties[gpu].users
	return a == b || slices.Contains(users, a) && slices.Contains(users, b)
}

// command is a detached run, as systemd keeps it.
type command struct {
	ends   time.Time
	status int
}

func (daemon) Boot() string { return "boot" }

// Start fails the test if a command starts twice, or before the store says so.
func (d daemon) Start(_ context.Context, launch Launch, _ Placing) error {
	return d.call(func() error {
		if id := launch.Task.Booking; d.commands[id] == nil {
			_, task := d.saved.Task(id)
			if d.starts[id]++; d.starts[id] > 1 || task == nil || !task.Launched() {
				d.t.Errorf("run %d has started %d times, and the store has %+v", id, d.starts[id], task)
			}
			d.commands[id] = &command{time.Now().Add(time.Duration(id%8) * time.Second), int(id % 2)}
		}
		if d.faults[gateTimesOut] {
			return errInjected
		}
		return nil
	}, gateRefuses)
}

func (d daemon) Wait(_ context.Context, launch Launch) (status *int, err error) {
	for running := true; running && err == nil; time.Sleep(100 * time.Millisecond) {
		err = d.call(func() error {
			c := d.commands[launch.Task.Booking]
			if running = c != nil && time.Now().Before(c.ends); c != nil {
				status = new(c.status)
			}
			return nil
		}, gateRefuses)
	}
	return status, err
}

func (d daemon) Stop(_ context.Context, launch Launch) error {
	return d.call(func() error {
		if c := d.commands[launch.Task.Booking]; c != nil && time.Now().Before(c.ends) {
			*c = command{time.Now(), 143}
		}
		return nil
	}, gateRefuses)
}

func (d daemon) Prune(_ context.Context, keep func(api.BookingID) bool) error {
	return d.call(func() error {
		maps.DeleteFunc(d.commands, func(id api.BookingID, c *command) bool {
			return !keep(id) && !time.Now().Before(c.ends)
		})
		return nil
	}, gateRefuses)
}

func (d daemon) Loads(context.Context, gpu.Inventory) (loads map[string]api.Load) {
	_ = d.call(func() error { loads = d.loads; return nil }) // else there is no reading
	return loads
}

func (m *machine) submit(uid api.UID, runs int, length time.Duration) error {
	template := booking.Booking{
		UID: uid, User: uid.String(), Run: true, Rolling: true,
		Want: booking.Want{Count: 1, Length: when.Duration(length)},
	}
	return m.amend(uid, func(c *booking.Calendar, g booking.Ground) error {
		_, err := c.Submit(booking.Batch{Template: template, Sweep: runs > 1, Runs: runs, Parallel: 2}, g)
		return err
	})
}

// shareSome adds a guest to a booking, or takes them off it.
func (s *simulation) shareSome(guest api.UID) {
	bookings := s.Snapshot().Current().Bookings
	if len(bookings) == 0 {
		return
	}
	b := bookings[s.dice.IntN(len(bookings))]
	_ = s.amend(b.UID, func(c *booking.Calendar, g booking.Ground) (err error) { // it may be refused
		switch b := c.Get(b.ID); {
		case b == nil:
			err = errors.New("it has ended")
		case b.Guests != nil:
			_, err = c.Unshare(b.ID, []string{b.Guests[0].User}, g.Now)
		default:
			err = b.Invite([]booking.Guest{{UID: guest, User: guest.String()}})
		}
		return err
	})
}

func TestSweepRunsEachCommandOnceThroughRestartsAndAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, 1)
		if err := m.submit(ann, 40, time.Hour); err != nil {
			t.Fatal(err)
		}
		for i := 0; len(m.Snapshot().Calendar.Batches) > 0 && i < 1000; i++ {
			time.Sleep(1300 * time.Millisecond)
			if m.set(diskFull, i%5 < 2); i%3 == 0 {
				m.restart()
			}
		}
		m.set(diskFull, false)
		time.Sleep(time.Minute)
		m.locked(func() {
			if len(m.starts) != 40 || len(m.commands) != 0 {
				t.Errorf("%d have started, and %d are not pruned", len(m.starts), len(m.commands))
			}
		})
		if len(m.logged("20 of 40 runs succeeded")) == 0 {
			t.Errorf("got %q", m.logged("sweep"))
		}
	})
}

func TestBookingWithoutLoadIsGivenBackAfterAWarningButNotWithoutAReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, 1)
		m.config.Policy.Booking.IdleLoadRelease = when.Duration(20 * time.Minute)
		m.restart()
		m.locked(func() {
			m.loads = map[string]api.Load{"bus-0": {Percent: new(4)}, "bus-1": {Percent: new(5)}, "bus-2": {}}
		})
		for _, uid := range []api.UID{ann, bo, cy} {
			if _, err := m.book(uid, booking.Want{Count: 1, Length: when.Duration(2 * time.Hour)}, false); err != nil {
				t.Fatal(err)
			}
		}
		stands := func(after time.Duration, want string) {
			t.Helper()
			time.Sleep(after)
			c := m.Snapshot().Calendar
			if got := fmt.Sprint(len(c.Bookings), len(m.logged("are not computing")), len(c.Idled)); got != want {
				t.Errorf("bookings, warnings and ends: got %s, want %s", got, want)
			}
		}
		stands(14*time.Minute, "3 0 0")
		stands(5*time.Minute, "3 1 0")
		stands(2*time.Minute, "2 1 1")
		stands(39*time.Minute, "2 1 1")
		c := m.Snapshot().Calendar
		if busy := c.Get(2).Load.Busy; busy < 3540 || busy > 3660 || c.Get(3).Load.Measured != 0 {
			t.Errorf("got %+v and %+v", c.Get(2).Load, c.Get(3).Load)
		}
	})
}

func TestWarningAdvisesOnlyAnExtensionThatWouldWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, 1)
		hour, now := when.Duration(time.Hour), m.Snapshot().Now
		for _, b := range []struct {
			uid   api.UID
			gpu   int
			after time.Duration
		}{{ann, 0, 0}, {ann, 1, 0}, {bo, 0, time.Hour}, {bo, 1, 80 * time.Minute}} {
			named := state.NamesOf(cards().Cards[b.gpu:][:1])
			want := booking.Want{Count: 1, Named: named, At: now.Add(b.after), Length: hour}
			if _, err := m.book(b.uid, want, false); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(50 * time.Minute)
		if len(m.logged("ends in 15m")) != 2 || len(m.logged("extend")) != 1 || len(m.logged("2 --by 20m")) != 1 {
			t.Errorf("got %q", m.logged("ends in"))
		}
	})
}

func TestGuestOverrunsAfterUnshareAndTheirRunHearsWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, 1)
		m.locked(func() { m.scope = "sessiond-run-7-ABCDEF.scope" })
		b, err := m.book(ann, booking.Want{Count: 1, Length: when.Duration(time.Hour)}, false)
		err = errors.Join(err, m.amend(ann, func(c *booking.Calendar, _ booking.Ground) error {
			return c.Get(b.ID).Invite([]booking.Guest{{UID: bo, User: "bo"}})
		}))
		time.Sleep(time.Second)
		_, opened := m.hold(holder{uid: bo})
		time.Sleep(time.Minute)
		spared := len(m.logged("SIGTERM")) == 0
		err = errors.Join(err, m.amend(ann, func(c *booking.Calendar, g booking.Ground) error {
			_, err := c.Unshare(b.ID, []string{"bo"}, g.Now)
			return err
		}))
		time.Sleep(time.Minute)
		told := strings.Join(m.logged("To runs [7]"), "\n")
		if err != nil || !opened || !spared || !strings.Contains(told, "shared until") ||
			!strings.Contains(told, "was sent SIGTERM") {
			t.Errorf("%v, opened %v, spared %v, and the run was told: %s", err, opened, spared, told)
		}
	})
}
