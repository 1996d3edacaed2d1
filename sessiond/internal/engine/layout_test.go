package engine

import (
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// makeInstance makes GPU 0 a MIG instance. Without a profile, it is not identified.
func (m *machine) makeInstance(profile string) []booking.GPU {
	inventory := cards()
	inventory.Cards[0].Part = api.Part{Name: "gi1/ci0", Profile: profile}
	m.must(m.SetDevices(m.t.Context(), state.Devices{Inventory: inventory}))
	return state.NamesOf(inventory.Cards[:1])
}

func (m *machine) wantLogged(phrase string, times int) {
	m.t.Helper()
	if got := m.logged(phrase); len(got) != times {
		m.t.Errorf("want %q %d times, got %q", phrase, times, got)
	}
}

func TestMIGBookingWaitsForItsOwnInstance(t *testing.T) {
	onMachine(t, func(m *machine) {
		b, err := m.book(ann, booking.Want{
			Count: 1, Named: m.makeInstance("1g.10gb"), At: m.Snapshot().Now.Add(time.Minute),
			Length: when.Duration(time.Hour),
		}, false)
		m.must(err)
		m.makeInstance("")
		m.after(2 * time.Minute)
		m.wantLogged("no longer exists", 0)
		m.makeInstance("1g.20gb")
		m.after(time.Minute)
		m.wantLogged("no longer exists", 1)
		m.opens(ann)
		if got := m.Snapshot().Calendar.Get(b.ID).State; got != api.Pending {
			m.t.Errorf("the booking is %s", got)
		}
		m.makeInstance("1g.10gb")
		m.after(3 * time.Second)
		m.wantLogged("are back", 1)
		m.opens(ann, 0)
	})
}

func TestHolderOfAnUnidentifiedMIGInstanceIsNotEnded(t *testing.T) {
	onMachine(t, func(m *machine) {
		_, err := m.book(ann,
			booking.Want{Count: 1, Named: m.makeInstance("1g.10gb"), Length: when.Duration(time.Hour)}, false)
		m.must(err)
		m.opens(ann, 0)
		id, opened := m.hold(holder{uid: ann})
		m.makeInstance("")
		m.after(time.Minute)
		m.opens(ann)
		if !opened || (daemon{machine: m}).Ended(id) {
			m.t.Error("the process does not hold the instance")
		}
	})
}
