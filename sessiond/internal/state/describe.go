package state

import (
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
)

// Describe returns a booking as the API shows it.
func (s *State) Describe(b booking.Booking) api.Booking {
	return s.DescribeAll([]booking.Booking{b})[0]
}

// DescribeAll takes bookings in the calendar's order.
func (s *State) DescribeAll(bookings []booking.Booking) []api.Booking {
	described, all := []api.Booking{}, s.Calendar.Bookings
	next, ahead := 0, 0 // so many of all have been passed, and so many of those are queued
	for _, b := range bookings {
		d := api.Booking{
			ID: b.ID, UID: b.UID, User: b.User, State: b.State, Count: b.Want.Count, GPUs: IndexesOf(s.CardsOf(b.GPUs)),
			Start: b.Start, End: b.End, Note: b.Note, Exclusive: b.Want.Exclusive, Maintenance: b.Maintenance,
			Run: b.Run, Rolling: b.Rolling,
		}
		for ; b.State == api.Queued && next < len(all) && all[next].ID < b.ID; next++ {
			if all[next].State == api.Queued {
				ahead++
			}
		}
		if b.State == api.Queued {
			d.Position = ahead + 1
		}
		for _, verdict := range s.Holders.Verdicts {
			if b.State == api.Pending && verdict.Card.In(b.GPUs) && verdict.InTheWay(b.UID) {
				d.WaitsFor = append(d.WaitsFor, verdict.Holder)
			}
		}
		described = append(described, d)
	}
	return described
}
