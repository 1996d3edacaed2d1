package state

import (
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
)

// Describe returns a booking as the API shows it.
func (s *State) Describe(b booking.Booking) api.Booking {
	return s.DescribeAll([]booking.Booking{b})[0]
}

// DescribeAll is Describe for each.
func (s *State) DescribeAll(bookings []booking.Booking) []api.Booking {
	described, positions := []api.Booking{}, sync.OnceValue(s.Calendar.Positions)
	for _, b := range bookings {
		d := api.Booking{
			ID: b.ID, UID: b.UID, User: b.User, State: b.State, Count: b.Want.Count, GPUs: IndexesOf(s.CardsOf(b.GPUs)),
			Start: b.Start, End: b.End, Note: b.Note, Exclusive: b.Want.Exclusive, Maintenance: b.Maintenance,
			Run: b.Run, Rolling: b.Rolling, Name: b.Name, Estimate: b.Estimate, Nested: b.Nested,
			Batch: b.Batch, Index: b.Index, Needs: b.Want.Needs,
		}
		for _, guest := range b.Guests {
			d.Guests = append(d.Guests, guest.User)
		}
		for _, missing := range s.Missing(b.GPUs) {
			d.Missing = append(d.Missing, missing.Phrase())
		}
		if b.State == api.Queued {
			d.Position = positions()[b.ID]
		}
		if b.Begun() {
			s.describeBegun(b, &d)
		}
		for _, verdict := range s.Holders.Verdicts {
			if b.State == api.Pending && verdict.Card.In(b.GPUs) && verdict.InTheWay(b.UID) && !b.Admits(verdict.UID) {
				d.WaitsFor = append(d.WaitsFor, verdict.Holder)
			}
		}
		described = append(described, d)
	}
	return described
}

func (s *State) describeBegun(b booking.Booking, d *api.Booking) {
	for _, card := range s.CardsOf(b.GPUs) {
		if card.UUID != "" {
			d.UUIDs = append(d.UUIDs, card.UUID)
		}
	}
	if d.Latest = b.Cutoff; b.Rolling && b.Cutoff.IsZero() && b.Limits.MaxDuration > 0 {
		d.Latest = b.Start.Add(time.Duration(b.Limits.MaxDuration))
	}
}

// DescribeBatch returns a batch as the API shows it.
func DescribeBatch(b booking.Batch) api.Batch {
	d := api.Batch{
		ID: b.ID, UID: b.Template.UID, User: b.Template.User, Name: b.Template.Name, Sweep: b.Sweep, Runs: b.Runs,
		Succeeded: b.Succeeded, Failed: b.Failed,
	}
	for _, task := range b.Tasks {
		if task.Launched() {
			d.Running++
		}
	}
	return d
}
