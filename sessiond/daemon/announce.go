package daemon

import (
	"fmt"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// announce tells users of the changes to their bookings that no command of theirs is there to print.
func (d *daemon) announce(last, next *view, ended []booking.Record) {
	for _, r := range ended {
		n := notice{Event: "ended", UID: r.UID, Booking: r.ID}
		switch {
		case r.Ending == booking.Expired && r.Start.IsZero():
			d.tell(n, "Booking %d has ended before its GPUs could be handed to you.", r.ID)
		case r.Ending == booking.Expired:
			d.tell(n, "Booking %d has ended.", r.ID)
		case r.Ending == booking.Revoked:
			d.tell(n, "Root has released booking %d.", r.ID)
		case r.Ending == booking.Idle:
			d.tell(n, "Booking %d was given back, since nothing held its GPUs for %s.", r.ID, next.policy.Booking.IdleRelease)
		default:
			d.log.infof("%s's booking %d has ended: %s", r.User, r.ID, r.Ending)
		}
	}
	for _, b := range next.active() {
		if before := last.calendar.Get(b.ID); before != nil && before.State != api.Active && unattended(b, b.Since) {
			d.tell(notice{Event: "started", UID: b.UID, Booking: b.ID}, "You have %s until %s (booking %d).",
				indexesOf(next.cardsOf(b.GPUs)).Phrase(), when.Format(b.End), b.ID)
		}
	}
}

// unattended reports whether something happens to a booking too late for "sessiond book" to have printed it.
func unattended(b booking.Booking, at time.Time) bool { return !b.Run && at.Sub(b.Made) > time.Second }

func (d *daemon) warnOfEnd(b booking.Booking) {
	afterwards := map[policy.Overrun]string{
		policy.WhenNeeded: "What still holds its GPUs is ended once someone else needs them.",
		policy.AlwaysEnd:  "What still holds its GPUs is then ended.",
		policy.Never:      "Its GPUs cannot be opened after that.",
	}
	d.tell(notice{Event: "ending", UID: b.UID, Booking: b.ID}, "Booking %d ends in %s, at %s. %s\nTo keep it: sessiond extend %[1]d --by 1h",
		b.ID, when.Duration(time.Until(b.End)), when.Format(b.End), afterwards[d.view.Load().policy.Booking.Overrun])
}

func (d *daemon) warnOfIdleness(b booking.Booking, due time.Time) {
	d.tell(notice{Event: "idle", UID: b.UID, Booking: b.ID}, "Nothing holds the GPUs of booking %d. Unless something does by %s, they are given back.", b.ID, when.Format(due))
}

// announceWaits tells each user once what their booking is waiting for.
func (d *daemon) announceWaits() {
	v := d.view.Load()
	for id, w := range d.clerk.watches {
		b := v.calendar.Get(id)
		if b == nil || b.State != api.Pending || w.toldWaiting {
			continue
		}
		if waits := d.describe(v, *b).Waits(); waits != nil {
			w.toldWaiting = true
			d.clerk.watches[id] = w
			if unattended(*b, b.Start) {
				d.tell(notice{Event: "waiting", UID: b.UID, Booking: id}, "The time of booking %d has come.\n%s", id, strings.Join(fewOf(waits), "\n"))
			}
		}
	}
}

func (d *daemon) logBooking(b api.Booking, what string) {
	message := fmt.Sprintf("%s's booking %d %s: %s, %s from %s until %s", b.User, b.ID, what, b.State, b.GPUs.Phrase(), when.Format(b.Start), when.Format(b.End))
	if b.Note != "" {
		message += ": " + b.Note.String()
	}
	d.log.send(journal.PriInfo, message, map[string]string{
		"SESSIOND_BOOKING": b.ID.String(), "SESSIOND_USER": b.User, "SESSIOND_UID": b.UID.String(), "SESSIOND_GPUS": b.GPUs.String(),
	})
}
