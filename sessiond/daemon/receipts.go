package daemon

import (
	"fmt"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
)

// describe returns a booking as the API shows it.
func (d *daemon) describe(v *view, b booking.Booking) api.Booking {
	cards := v.cardsOf(b.GPUs)
	described := api.Booking{
		ID: b.ID, UID: b.UID, User: b.User, State: b.State, Count: b.Want.Count, GPUs: indexesOf(cards), Start: b.Start, End: b.End,
		Note: b.Note, Exclusive: b.Want.Exclusive, Maintenance: b.Maintenance, Run: b.Run, Rolling: b.Rolling,
		Position: 1 + slices.IndexFunc(v.calendar.Queue(), func(queued booking.Booking) bool { return queued.ID == b.ID }),
	}
	for _, verdict := range d.seen.Load().verdicts {
		if b.State == api.Pending && verdict.Card.In(b.GPUs) && verdict.InTheWay(b.UID) {
			described.WaitsFor = append(described.WaitsFor, verdict.Holder)
		}
	}
	return described
}

func (d *daemon) describeAll(v *view, bookings []booking.Booking) []api.Booking {
	described := []api.Booking{}
	for _, b := range bookings {
		described = append(described, d.describe(v, b))
	}
	return described
}

// receipt says how a booking stands now, or that it has ended.
func (d *daemon) receipt(b booking.Booking) api.Receipt {
	v := d.view.Load()
	b.State = api.Ended
	if current := v.calendar.Get(b.ID); current != nil {
		b = *current
	}
	receipt := api.Receipt{Version: api.ReportVersion, Booking: d.describe(v, b)}
	if b.Want.Exclusive && b.State != api.Ended && b.State != api.Queued {
		receipt.Notes = []string{d.disturbances(v, b)}
	}
	if b.State == api.Active && b.UID != 0 && v.policy.Enforce && !d.gate.Knows(b.UID) {
		receipt.Notes = append(receipt.Notes, "systemd has not opened the GPUs for you yet; sessiond keeps trying, and \"sessiond status\" says why.")
	}
	return receipt
}

func (d *daemon) busyReceipt(busy *booking.BusyError) api.Receipt {
	return api.Receipt{Version: api.ReportVersion, Busy: &api.Busy{
		InTheWay: d.describeAll(d.view.Load(), busy.InTheWay), MaxGPUs: busy.MaxGPUs, Earliest: busy.Earliest, Latest: busy.Latest,
	}}
}

func (d *daemon) getBooking(id api.BookingID) (api.Receipt, error) {
	// A booking shows in the view a moment before systemd has its rule.
	d.reconciling.Lock()
	defer d.reconciling.Unlock()
	return d.receipt(booking.Booking{ID: id}), d.view.Load().checkBooks()
}

func (d *daemon) listBookings() (api.Bookings, error) {
	v := d.view.Load()
	return api.Bookings{Version: api.ReportVersion, GPUs: indexesOf(v.inventory.Select(true)), Bookings: d.describeAll(v, v.calendar.Bookings)}, v.checkBooks()
}

// fewOf cuts a list of sentences down to what a person would read.
func fewOf(lines []string) []string {
	const most = 5
	if len(lines) <= most {
		return lines
	}
	return append(lines[:most-1:most-1], fmt.Sprintf("There are %d more; see: sessiond status", len(lines)-most+1))
}
