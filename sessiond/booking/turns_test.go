package booking

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

func openEnded(uid api.UID, count int) Booking {
	run := request(uid, count, hours(1))
	run.Run, run.Rolling = true, true
	return run
}

// order lets each booking run out, and returns whose they were.
func (m *machine) order() (users string) {
	for len(m.Bookings) > 0 {
		b, _ := m.On(m.GPUs[0])
		users += b.User
		m.after(b.End.Sub(m.Now))
	}
	return users
}

func TestUsersTakeTurns(t *testing.T) {
	for fifo, want := range map[bool]string{false: "112312111", true: "111111223"} {
		m := newMachine()
		m.FIFO = fifo
		for _, uid := range []api.UID{1, 1, 1, 1, 1, 1, 2, 2, 3} {
			m.book(t, request(uid, 4, hours(1)), true)
		}
		for _, b := range m.Queue() {
			if first := b.ID == 2 || b.ID == 7 || b.ID == 9; b.Estimate == (first || fifo) {
				t.Errorf("fifo %v: booking %d has estimate %v", fifo, b.ID, b.Estimate)
			}
		}
		if got := m.order(); got != want {
			t.Errorf("fifo %v: got %s, want %s", fifo, got, want)
		}
	}
}

func TestOpenEndedRunKeepsItsGPUsFromWaitersAndThroughAnOutage(t *testing.T) {
	m := newMachine()
	run := openEnded(1, 4)
	run.Process, run.Limits.MaxDuration = process.ID{PID: 1}, hours(10)
	id, waiter := m.book(t, run, false), m.book(t, request(2, 1, hours(1)), true)
	m.after(30 * time.Minute)
	m.is(t, waiter, "queued 0 10:30-11:30")
	m.after(5 * time.Hour)
	m.is(t, id, "active 0,1,2,3 09:00-15:30")
	if !m.Get(waiter).Estimate {
		t.Error("the waiter was promised a start")
	}
	m.after(270 * time.Minute)
	m.is(t, id, "ended")
	m.is(t, waiter, "active 0 19:00-20:00")
}

func TestOpenEndedRunHearsOnceOfABookingThatCutsItShort(t *testing.T) {
	m := newMachine()
	m.book(t, openEnded(1, 4), false)
	set := request(2, 1, hours(1))
	set.Want.At = m.Now.Add(5 * time.Hour)
	var told []string
	note := func() {
		for _, b := range append(m.NoteCutoffs(m.Ground), m.NoteCutoffs(m.Ground)...) {
			told = append(told, b.Cutoff.Format("15:04"))
		}
	}
	note()
	id := m.book(t, set, false)
	note()
	m.End(id, m.Now, Released)
	if note(); fmt.Sprint(told) != "[14:00 00:00]" {
		t.Errorf("told %v", told)
	}
}

func TestOpenEndedRunsDoNotOvertakeALargeRequest(t *testing.T) {
	m := newMachine()
	m.book(t, request(1, 1, hours(5)), false)
	large, run := m.book(t, request(2, 4, hours(1)), true), m.book(t, openEnded(3, 1), true)
	m.is(t, run, "queued 0 15:00-16:00")
	m.is(t, m.book(t, request(3, 1, hours(2)), true), "active 1 09:00-11:00")
	m.after(5 * time.Hour)
	m.is(t, large, "active 0,1,2,3 14:00-15:00")
}

func TestFreedGPUGoesToTheFirstInTurnWhereverItWasPlanned(t *testing.T) {
	m := newMachine()
	for range 4 {
		m.book(t, openEnded(1, 1), false)
	}
	first := m.book(t, openEnded(2, 1), true)
	for range 4 {
		m.book(t, openEnded(1, 1), true)
	}
	m.Now = m.Now.Add(time.Minute)
	m.End(3, m.Now, CommandEnded)
	m.turn()
	m.is(t, first, "active 2 09:01-10:01")
}

func TestRunUsesItsUsersOwnGPUs(t *testing.T) {
	m := newMachine()
	own := m.book(t, request(1, 3, hours(2)), false)
	named := openEnded(1, 1)
	named.Want.Named = m.GPUs[:1]
	first := m.book(t, named, false)
	m.is(t, first, "active 0 09:00-11:00")
	m.is(t, m.book(t, openEnded(1, 1), false), "active 3 09:00-10:00")
	m.Holds = []Hold{{m.GPUs[1], 1}}
	m.is(t, m.book(t, openEnded(1, 1), false), "active 2 09:00-11:00")
	waiter := m.book(t, openEnded(1, 1), true)
	m.End(first, m.Now, CommandEnded)
	m.after(time.Minute)
	m.is(t, waiter, "active 0 09:01-11:00")
	m.is(t, own, "active 0,1,2 09:00-11:00")
	if hours := m.Get(waiter).Record(m.Now.Add(time.Hour), "").GPUHours(m.Now, m.Now.Add(time.Hour)); hours != 0 {
		t.Errorf("%v hours are counted twice", hours)
	}
	must(t, m.check())
	must(t, m.Release(own, m.GPUs[:1], Released, m.Now))
	m.turn()
	m.is(t, waiter, "ended")
}

func TestGuestIsShutOutBeforeTheNextBooking(t *testing.T) {
	m := newMachine()
	id := m.book(t, request(1, 4, hours(1)), false)
	must(t, m.Get(id).Invite([]Guest{{2, "bo"}, {3, "cy"}, {2, "bo"}}))
	if _, err := m.Unshare(id, []string{"cy", "di"}, m.Now); err == nil || len(m.Get(id).Guests) != 2 {
		t.Errorf("got %v and %v", err, m.Get(id).Guests)
	}
	if _, err := m.Meant(id, 2, nil); err == nil || !strings.Contains(err.Error(), "only they or root") {
		t.Errorf("a guest may change it: %v", err)
	}
	next := m.book(t, request(1, 1, hours(1)), true)
	m.Holds = []Hold{{m.GPUs[0], 2}, {m.GPUs[1], 2}, {m.GPUs[2], 2}, {m.GPUs[3], 2}}
	m.after(time.Hour)
	m.is(t, next, "pending 0 10:00-11:00")
}

func TestFormat1QueueKeepsItsOrderAndFormat2IsWrittenOnlyWhenNeeded(t *testing.T) {
	c, err := Store("testdata/format1").Load()
	must(t, err)
	m, store := newMachine(), Store(t.TempDir())
	m.Calendar = c.Clone()
	must(t, m.Bookings[0].Invite([]Guest{{77, "guest"}}))
	id, err := m.Book(request(78, 4, hours(1)), true, m.Ground)
	must(t, err)
	must(t, store.Save(m.Calendar))
	loaded, err := store.Load()
	must(t, err)
	if c.format() != 1 || loaded.format() != 2 || loaded.Positions()[id] != len(c.Queue())+1 {
		t.Errorf("formats %d and %d, positions %v", c.format(), loaded.format(), loaded.Positions())
	}
	loaded.Bookings[0].Guests = nil
	if got, want := api.Encode(loaded.Bookings[:len(c.Bookings)]), api.Encode(c.Bookings); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func TestWaiterBehindItsOwnExtensionIsPromisedNothingWhileAnOpenEndedRunMayPassIt(t *testing.T) {
	m := newMachine()
	own := m.book(t, request(1, 1, hours(1)), false)
	waiter := m.book(t, request(1, 4, hours(1)), true)
	m.book(t, openEnded(2, 1), true)
	must(t, m.Extend(own, m.Now.Add(90*time.Minute), Limits{}, m.Ground))
	if m.promiseStarts(m.Ground); !m.Get(waiter).Estimate {
		t.Errorf("got %+v", m.Get(waiter))
	}
}
