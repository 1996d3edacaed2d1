package booking

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// queued has booking 1 on all four GPUs for a day, and behind it waiters for 1 or 2 GPUs and 30 to 230 minutes.
func queued(t testing.TB, waiters int, limits Limits) *machine {
	t.Helper()
	m, random := newMachine(), rand.New(rand.NewPCG(1, 2))
	for i := range 1 + waiters {
		b := request(0, 4, hours(24))
		if i > 0 {
			length := time.Duration(30+random.IntN(201)) * time.Minute
			b = request(api.UID(1+i%(waiters/20+1)), 1+random.IntN(2), when.Duration(length))
			b.Limits = limits
		}
		if _, err := m.Book(b, true, m.Ground); err != nil {
			t.Fatal(err)
		}
	}
	m.turn()
	return m
}

func TestLongQueueMovesUpAndPutsNobodyBack(t *testing.T) {
	m := queued(t, 500, Limits{MaxGPUs: 2})
	before := m.Clone()
	must(t, m.Release(1, nil, Released, m.Now))
	m.turn()
	for _, b := range m.Bookings {
		if gained := before.Get(b.ID).Start.Sub(b.Start); gained <= 0 {
			t.Errorf("a day came free, and booking %d gained %s", b.ID, gained)
		}
	}
	for _, gpu := range m.GPUs {
		if _, booked := m.On(gpu); !booked {
			t.Errorf("GPU %d is idle", gpu.Index)
		}
	}
	must(t, m.check())
}

func TestLongQueueFindsNewPlacesAfterAnOutage(t *testing.T) {
	m := queued(t, 200, Limits{})
	m.after(30 * when.Day)
	for _, b := range m.Bookings {
		if b.Start.Before(m.Now) {
			t.Errorf("booking %d is left at %s", b.ID, b.Start)
		}
	}
	if len(m.Bookings) != 200 {
		t.Errorf("%d are left", len(m.Bookings))
	}
	must(t, m.check())
}

func TestFullQueueIsRefused(t *testing.T) {
	m := newMachine()
	m.book(t, request(0, 4, hours(1)), false)
	for i := range MaxQueue { // without a place, so that the test is quick
		m.Bookings = append(m.Bookings, Booking{UID: api.UID(i), State: api.Queued})
	}
	if _, err := m.Book(request(MaxQueue, 1, hours(1)), true, m.Ground); err == nil ||
		!strings.Contains(err.Error(), "the queue has 4000") {
		t.Errorf("got %v", err)
	}
}

func TestFarStartNamesTheHorizon(t *testing.T) {
	m := newMachine()
	at, err := when.ParseMoment("9999-12-31T23:59-12:00", m.Now, m.Now)
	must(t, err)
	for horizon, want := range map[when.Duration]string{0: "3650d ahead (horizon)", hours(48): "2d ahead (horizon)"} {
		b := request(1, 1, hours(1))
		b.Want.At, b.Limits.Horizon = at, horizon
		sent, err := api.Encode(b).Decode()
		must(t, err)
		if _, err := m.Book(sent, false, m.Ground); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestClockSetBackLeavesABookingAsItWas(t *testing.T) {
	m := newMachine()
	b := request(1, 1, hours(1))
	b.Limits.MaxDuration = hours(72)
	id := m.book(t, b, false)
	m.after(-5 * when.Day)
	m.after(5 * when.Day)
	must(t, m.Extend(id, m.Now.Add(2*time.Hour), b.Limits, m.Ground))
	m.is(t, id, "active 0 09:00-11:00")
}

func BenchmarkReleaseBeforeAQueue(b *testing.B) {
	for _, waiters := range []int{200, 2000, MaxQueue} {
		b.Run(fmt.Sprint(waiters), func(b *testing.B) {
			m := queued(b, waiters, Limits{})
			for b.Loop() {
				c := m.Clone()
				c.End(1, m.Now, Released)
				c.Plan(m.Ground, true)
			}
		})
	}
}

// A user's first request goes ahead of all the others' further ones, which must then be placed anew.
func BenchmarkJoinAQueue(b *testing.B) {
	m := queued(b, 2000, Limits{})
	for b.Loop() {
		c := m.Clone()
		c.Plan(m.Ground, false)
		_, err := c.Book(request(9999, 2, hours(2)), true, m.Ground)
		if c.Plan(m.Ground, false); err != nil {
			b.Fatal(err)
		}
	}
}
