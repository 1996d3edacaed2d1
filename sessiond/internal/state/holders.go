package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/models"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// Scan is who held the GPUs at one time, with all that had to be looked up to judge them.
type Scan struct {
	holders.Findings
	Accounts   map[api.UID]holders.Account // a user who is missing could not be looked up
	Seated     []api.UID                   // who is logged in at the machine's own screen
	SeatsKnown bool
	JobGPUs    api.Indexes
	JobsKnown  bool
}

// Holders is the last good scan, and the verdicts on it.
type Holders struct {
	Scan
	At       time.Time // when it started, on the monotonic clock
	Verdicts []holders.Verdict
	Err      error // why there is no newer one
}

// Facts is what the holders are judged by.
func (s *State) Facts() holders.Facts {
	scan := s.Holders.Scan
	facts := holders.Facts{
		Policy: s.Policy, Cards: s.Inventory.Cards, Calendar: s.Current(), SeatsUnknown: !scan.SeatsKnown,
		Account: func(uid api.UID) holders.Account {
			account := scan.Accounts[uid]
			account.Name = cmp.Or(account.Name, uid.String())
			return account
		},
		AtSeat:     func(uid api.UID) bool { return slices.Contains(scan.Seated, uid) },
		JobMayHave: func(card gpu.Card) bool { return !scan.JobsKnown || slices.Contains(scan.JobGPUs, card.Index) },
	}
	switch {
	case s.StoreErr != nil:
		facts.Doubt = "the bookings cannot be read, and its user may have one"
	case s.InventoryErr != nil:
		facts.Doubt = "the driver does not answer for every GPU, and its user may have booked one of those"
	}
	return facts
}

// Judge judges the last scan by the present calendar.
func (s *State) Judge() []holders.Verdict { return holders.Judge(s.Holders.Holders, s.Facts()) }

// Uses reports whether a booking's user, or a container that may be theirs, held one of its GPUs.
func (h Holders) Uses(b booking.Booking) bool {
	return slices.ContainsFunc(h.Verdicts, func(v holders.Verdict) bool {
		return v.Card.In(b.GPUs) && (b.Admits(v.UID) && v.Standing != api.Service || v.Standing == api.Container)
	})
}

// unknownUser holds the GPUs that cannot be scanned.
const unknownUser = ^api.UID(0)

// Ground is what the calendar is told of the machine.
func (s *State) Ground(ended func(process.ID) bool) booking.Ground {
	g := booking.Ground{
		Now: s.Now, GPUs: NamesOf(s.Bookable()), Ended: ended, WarnBefore: s.Policy.Booking.WarnBefore,
		FIFO: s.Policy.Booking.Queue == policy.FIFO, Models: map[booking.GPU]api.Model{}, Absent: s.absentParts(),
	}
	for _, card := range s.Inventory.Cards {
		g.Models[booking.GPUOf(card.GPU)] = models.Of(card.GPU)
	}
	if !s.Policy.Enforce { // anyone may hold anything
		return g
	}
	for _, verdict := range s.Holders.Verdicts {
		if verdict.Standing != api.Service {
			g.Holds = append(g.Holds, booking.Hold{GPU: verdict.Card, UID: verdict.UID})
		} else if verdict.Computes {
			g.Busy = append(g.Busy, verdict.Card)
		}
	}
	if s.InventoryErr != nil {
		g.Holds = append(g.Holds, s.possibleHolds()...)
	}
	return g
}

// possibleHolds are on the GPUs that an incomplete inventory lacks. Anyone may hold those, their last users too.
func (s *State) possibleHolds() (holds []booking.Hold) {
	add := func(uid api.UID, gpus ...booking.GPU) {
		for _, name := range gpus {
			if len(s.CardsOf([]booking.GPU{name})) == 0 {
				holds = append(holds, booking.Hold{GPU: name, UID: uid}, booking.Hold{GPU: name, UID: unknownUser})
			}
		}
	}
	for _, b := range s.Calendar.Bookings {
		if b.Start.Before(s.Now.Add(time.Second)) {
			add(b.UID, b.GPUs...)
		}
	}
	for _, l := range s.Calendar.Leftovers {
		add(l.UID, l.GPU)
	}
	return holds
}
