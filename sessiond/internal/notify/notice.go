// Package notify words the notices that users get, and delivers them.
package notify

import (
	"fmt"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// Event is the kind of a notice.
type Event string

// docs/booking.md says when each is sent.
const (
	EventStarted   Event = "started"
	EventWaiting   Event = "waiting"
	EventEnding    Event = "ending"
	EventIdle      Event = "idle"
	EventEnded     Event = "ended"
	EventExclusive Event = "exclusive"
	EventShared    Event = "shared"
	EventHolder    Event = "holder"
)

// Notice is a message for one user, as notify_command reads it.
type Notice struct {
	Version int           `json:"version"`
	Time    time.Time     `json:"time"`
	Host    string        `json:"host"`
	Event   Event         `json:"event"`
	UID     api.UID       `json:"uid"`
	User    string        `json:"user"`
	Booking api.BookingID `json:"booking,omitempty"`
	PIDs    []int         `json:"pids,omitempty"`
	Message string        `json:"message"`
}

func about(event Event, uid api.UID, id api.BookingID, format string, args ...any) Notice {
	return Notice{Event: event, UID: uid, Booking: id, Message: fmt.Sprintf(format, args...)}
}

// Started is for a booking that has been handed over.
func Started(b api.Booking) Notice {
	return about(EventStarted, b.UID, b.ID, "You have %s until %s (booking %d).", b.GPUs.Phrase(), when.Format(b.End),
		b.ID)
}

// Waiting is for a booking that holders are in the way of.
func Waiting(b api.Booking) Notice {
	return about(EventWaiting, b.UID, b.ID, "The time of booking %d has come.\n%s", b.ID,
		strings.Join(FewOf(b.Waits()), "\n"))
}

// Ending warns of a booking's end.
func Ending(b booking.Booking, now time.Time, overrun policy.Overrun) Notice {
	afterwards := map[policy.Overrun]string{
		policy.WhenNeeded: "Processes that still hold its GPUs are ended once someone else needs the GPUs.",
		policy.AlwaysEnd:  "Processes that still hold its GPUs are then ended.",
		policy.Never:      "Its GPUs cannot be opened after that.",
	}
	return about(EventEnding, b.UID, b.ID,
		"Booking %d ends in %s, at %s. %s\nTo keep it: sessiond extend %[1]d --by 1h",
		b.ID, when.Duration(b.End.Sub(now)), when.Format(b.End), afterwards[overrun])
}

// Idle warns that a booking will be given back.
func Idle(b booking.Booking, due time.Time) Notice {
	return about(EventIdle, b.UID, b.ID,
		"Nothing holds the GPUs of booking %d. Unless something does by %s, they are given back.",
		b.ID, when.Format(due))
}

// Ended is false for a booking that its user ended themselves.
func Ended(r booking.Record, idleLimit when.Duration) (Notice, bool) {
	var how string
	switch {
	case r.Ending == booking.Expired && r.Start.IsZero():
		how = "Booking %d has ended before its GPUs could be handed to you."
	case r.Ending == booking.Expired:
		how = "Booking %d has ended."
	case r.Ending == booking.Revoked:
		how = "Root has released booking %d."
	case r.Ending == booking.Idle:
		how = "Booking %d was given back, since nothing held its GPUs for " + idleLimit.String() + "."
	default:
		return Notice{}, false
	}
	return about(EventEnded, r.UID, r.ID, how, r.ID), true
}

// Taken is for a booking that root has released a part of.
func Taken(b api.Booking, gpus api.Indexes) Notice {
	return about(EventEnded, b.UID, b.ID, "Root has taken %s from booking %d.", gpus.Phrase(), b.ID)
}

// Throttled is for a user whom an exclusive booking holds back.
func Throttled(uid api.UID, by booking.Booking) Notice {
	return about(EventExclusive, uid, by.ID, "%s", policy.ExclusiveNotice(by))
}

// Unthrottled is for when that is over.
func Unthrottled(uid api.UID) Notice {
	return about(EventShared, uid, 0, "Your processes have the CPUs again.")
}

// Holding has a line for each of a user's processes that holds a GPU without a claim.
func Holding(uid api.UID, pids []int, lines []string) Notice {
	return Notice{Event: EventHolder, UID: uid, PIDs: pids, Message: strings.Join(FewOf(lines), "\n")}
}

// FewOf cuts a list of sentences about holders down to what a person would read.
func FewOf(lines []string) []string {
	const most = 5
	if len(lines) <= most {
		return lines
	}
	return append(lines[:most-1:most-1], fmt.Sprintf("There are %d more; see: sessiond status", len(lines)-most+1))
}
