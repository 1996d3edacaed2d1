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
	EventCutoff    Event = "cutoff"
	EventFinished  Event = "finished"
	EventGuest     Event = "guest"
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

	Runs []api.BookingID `json:"-"` // that it concerns, beside Booking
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

// Ending warns of a booking's end. It can be extended by room.
func Ending(b booking.Booking, now time.Time, overrun policy.Overrun, room time.Duration) Notice {
	advice := "Save your work before then."
	if room >= time.Minute {
		advice = fmt.Sprintf("To keep it: sessiond extend %d --by %s", b.ID, when.Duration(room.Truncate(time.Minute)))
	}
	afterwards := map[policy.Overrun]string{
		policy.WhenNeeded: "Processes that still hold its GPUs are ended once someone else needs the GPUs.",
		policy.AlwaysEnd:  "Processes that still hold its GPUs are then ended.",
		policy.Never:      "Its GPUs cannot be opened after that.",
	}
	return about(EventEnding, b.UID, b.ID,
		"Booking %d ends in %s, at %s. %s\n%s",
		b.ID, when.Duration(b.End.Sub(now)), when.Format(b.End), afterwards[overrun], advice)
}

// Idle warns that a booking will be given back.
func Idle(b booking.Booking, due time.Time) Notice {
	return about(EventIdle, b.UID, b.ID,
		"Nothing holds the GPUs of booking %d. Unless something does by %s, they are given back.",
		b.ID, when.Format(due))
}

// LowLoad warns that a booking will be given back for want of load.
func LowLoad(b booking.Booking, percent int, due time.Time) Notice {
	return about(EventIdle, b.UID, b.ID,
		"The GPUs of booking %d are not computing. Unless the load of one reaches %d%% by %s, they are given back.",
		b.ID, percent, when.Format(due))
}

// WhyIdle is the reason for an end for idleness, as a clause.
func WhyIdle(r booking.Record) string {
	if r.Ending == booking.LowLoad {
		return "its GPUs were idle: they did not compute for too long (idle_load_release)"
	}
	return "its GPUs were idle: no process had them open for too long (idle_release)"
}

// Cutoff is for an open-ended run that a booking for a set time will end, or no longer will.
func Cutoff(b booking.Booking) Notice {
	if b.Cutoff.IsZero() {
		return about(EventCutoff, b.UID, b.ID, "No booking is in the way of run %d any more.", b.ID)
	}
	return about(EventCutoff, b.UID, b.ID,
		"Run %d loses its GPUs at %s, because of a booking for that time. To see whose: sessiond bookings",
		b.ID, when.Format(b.Cutoff))
}

// Finished is for a detached run or a sweep that is over.
func Finished(b api.Batch) Notice {
	how := "has ended well"
	switch {
	case b.Sweep && b.Succeeded < b.Runs:
		how = fmt.Sprintf("has ended: %d of %d runs succeeded. To run the others: sessiond retry %d",
			b.Succeeded, b.Runs, b.ID)
	case b.Sweep:
		how = fmt.Sprintf("has ended: all %d runs succeeded", b.Runs)
	case b.Succeeded == 0:
		how = fmt.Sprintf("has failed or was stopped. To see why: sessiond logs %d", b.ID)
	}
	return about(EventFinished, b.UID, b.ID, "Your %s %s", b.Title(), how)
}

// Invited is for a new guest of a booking.
func Invited(guest api.UID, b api.Booking) Notice {
	return about(EventGuest, guest, 0, "%s shares booking %d with you. For its GPUs and its time: sessiond bookings",
		b.User, b.ID)
}

// Uninvited is for a guest who was taken off a booking.
func Uninvited(guest api.UID, b api.Booking) Notice {
	return about(EventGuest, guest, 0, "%s no longer shares booking %d with you.", b.User, b.ID)
}

// Ended is false for a booking that its user ended themselves.
func Ended(r booking.Record, idleLimit when.Duration) (Notice, bool) {
	var how string
	switch {
	case r.Exit != nil: // they were told when the booking ended
		return Notice{}, false
	case r.Ending == booking.LowLoad:
		how = "Booking %d was given back, since " + WhyIdle(r) + "."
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
