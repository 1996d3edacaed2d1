package booking

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

func hours(n int) when.Duration { return when.Duration(n) * when.Duration(time.Hour) }

// machine is a calendar on four GPUs.
type machine struct {
	Calendar
	Ground
	dead map[process.ID]bool
}

func newMachine() *machine {
	m := &machine{dead: map[process.ID]bool{}}
	m.Ground = Ground{
		Now:   time.Date(2027, 1, 5, 9, 0, 0, 0, time.UTC),
		Ended: func(id process.ID) bool { return m.dead[id] },
	}
	for i := range 4 {
		m.GPUs = append(m.GPUs, GPU{UUID: fmt.Sprint("GPU-", i), Bus: fmt.Sprint("bus-", i), Index: i})
	}
	return m
}

func request(uid api.UID, count int, length when.Duration) Booking {
	return Booking{UID: uid, User: uid.String(), Want: Want{Count: count, Length: length}}
}

func (m *machine) turn() {
	m.Pass(m.Ground)
	m.Plan(m.Ground, true)
	m.Dodge(m.Ground)
	m.HandOver(m.Ground, func(api.UID) bool { return true })
}

func (m *machine) after(d time.Duration) {
	m.Now = m.Now.Add(d)
	m.turn()
}

func (m *machine) book(t *testing.T, b Booking, wait bool) api.BookingID {
	t.Helper()
	id, err := m.Book(b, wait, m.Ground)
	if err != nil {
		t.Fatal(err)
	}
	m.turn()
	return id
}

// is checks a booking against "active 0,1 09:00-10:00".
func (m *machine) is(t *testing.T, id api.BookingID, want string) {
	t.Helper()
	got := "ended"
	if b := m.Get(id); b != nil {
		var gpus api.Indexes
		for _, gpu := range b.GPUs {
			gpus = append(gpus, gpu.Index)
		}
		got = fmt.Sprintf("%s %s %s-%s", b.State, gpus, b.Start.Format("15:04"), b.End.Format("15:04"))
	}
	if got != want {
		t.Errorf("booking %d: got %s, want %s", id, got, want)
	}
}

func TestHandOverWaitsUntilTheLastUserIsShutOutAndHasLetGo(t *testing.T) {
	m := newMachine()
	m.book(t, request(1, 4, hours(1)), false)
	next := m.book(t, request(2, 4, hours(1)), true)
	m.Now = m.Now.Add(time.Hour)
	m.Pass(m.Ground)
	m.Plan(m.Ground, true)
	m.HandOver(m.Ground, func(api.UID) bool { return false })
	m.is(t, next, "pending 0,1,2,3 10:00-11:00")
	m.Holds = []Hold{{m.GPUs[2], 1}}
	m.turn()
	m.is(t, next, "pending 0,1,2,3 10:00-11:00")
	m.Holds = []Hold{{m.GPUs[2], 2}}
	m.turn()
	m.is(t, next, "active 0,1,2,3 10:00-11:00")
}

func TestBookingByCountMovesOffAHeldGPU(t *testing.T) {
	m := newMachine()
	byCount, byName := request(1, 1, hours(1)), request(1, 1, hours(1))
	byCount.Want.At = m.Now.Add(time.Hour)
	byName.Want.At, byName.Want.Named = byCount.Want.At, m.GPUs[1:2]
	a, b := m.book(t, byCount, false), m.book(t, byName, false)
	m.Holds = []Hold{{m.GPUs[0], 2}, {m.GPUs[1], 2}}
	m.after(time.Hour)
	m.is(t, a, "active 2 10:00-11:00")
	m.is(t, b, "pending 1 10:00-11:00")
}

func TestBackToBackBookingsLeaveNoGap(t *testing.T) {
	m := newMachine()
	m.book(t, request(1, 4, hours(1)), false)
	second := request(1, 2, hours(1))
	second.Want.At = m.Now.Add(time.Hour)
	id := m.book(t, second, false)
	m.Now = second.Want.At
	m.Pass(m.Ground)
	m.is(t, id, "active 0,1 10:00-11:00")
}

func TestWaiterKeepsItsTurnThroughAnOutage(t *testing.T) {
	m := newMachine()
	m.book(t, request(1, 4, hours(1)), false)
	id := m.book(t, request(2, 1, hours(1)), true)
	m.after(5 * time.Hour)
	m.is(t, id, "active 0 14:00-15:00")
}

func TestClockSetBackFreesNoGPU(t *testing.T) {
	m := newMachine()
	m.book(t, request(1, 4, hours(1)), false)
	m.after(-3 * time.Hour)
	if _, err := m.Book(request(2, 1, hours(1)), false, m.Ground); !errors.As(err, new(*BusyError)) {
		t.Errorf("got %v", err)
	}
}

func TestEachWarningComesOnceAndOnlyIfItIsNews(t *testing.T) {
	m := newMachine()
	m.WarnBefore = []when.Duration{hours(2), when.Duration(15 * time.Minute), when.Duration(2 * time.Minute)}
	m.book(t, request(1, 1, hours(1)), false)
	var warned []string
	for range 60 {
		for m.after(time.Minute); m.Warn(m.Ground) != nil; {
			warned = append(warned, m.Now.Format("15:04"))
		}
	}
	if fmt.Sprint(warned) != "[09:45 09:58]" {
		t.Errorf("warned at %v", warned)
	}
}

func TestGPUIsKnownByItsAddressOnlyWithoutAUUID(t *testing.T) {
	booked := GPU{UUID: "a", Bus: "1"}
	for card, want := range map[GPU]bool{
		{UUID: "a", Bus: "2", Index: 3}: true, {UUID: "b", Bus: "1"}: false, {Bus: "1"}: true, {Bus: "2"}: false,
	} {
		if booked.Is(card) != want {
			t.Errorf("%v: want %v", card, want)
		}
	}
}

func TestOneUserCannotFillTheCalendar(t *testing.T) {
	m := newMachine()
	for i := range MaxBookings + MaxWaiters {
		b := request(1, 4, hours(1))
		if i < MaxBookings {
			b.Want.At = m.Now.Add(time.Duration(i) * time.Hour)
		}
		m.book(t, b, true)
	}
	far := request(1, 1, hours(1))
	far.Want.At = m.Now.AddDate(0, 1, 0)
	for want, b := range map[string]Booking{"32 bookings": far, "32 requests in the queue": request(1, 1, hours(1))} {
		if _, err := m.Book(b, true, m.Ground); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestWhichBookingIsMeant(t *testing.T) {
	m := newMachine()
	tomorrow := request(1, 1, hours(1))
	tomorrow.Want.At = m.Now.Add(when.Day)
	m.book(t, tomorrow, false)
	now := m.book(t, request(1, 1, hours(1)), false)
	if b, err := m.Meant(0, 1, nil); b.ID != now {
		t.Errorf("the one under way: got %d, %v", b.ID, err)
	}
	second := m.book(t, request(1, 1, hours(1)), false)
	if _, err := m.Meant(0, 1, nil); err == nil || !strings.Contains(err.Error(), "several bookings (2, 3)") {
		t.Errorf("got %v", err)
	}
	if b, err := m.Meant(0, 1, m.GPUs[1:2]); b.ID != second {
		t.Errorf("the one with GPU 1: got %d, %v", b.ID, err)
	}
	if _, err := m.Meant(0, 0, nil); err == nil {
		t.Error("root released another's booking without naming it")
	}
}
