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
	return about(EventStarted, b.UID, b.ID, "Booking %d has started. You have %s until %s.",
		b.ID, b.GPUs.Phrase(), when.Format(b.End))
}

// Waiting is for a booking that holders are in the way of.
func Waiting(b api.Booking) Notice {
	return about(EventWaiting, b.UID, b.ID, "Booking %d should start now, but it has to wait.\n%s", b.ID,
		strings.Join(FewOf(b.Waits()), "\n"))
}

// Ending warns of a booking's end. It can be extended by room.
func Ending(b booking.Booking, now time.Time, overrun policy.Overrun, room time.Duration) Notice {
	advice := "Save your work before then."
	if room >= time.Minute {
		advice = fmt.Sprintf("To keep the GPUs longer: sessiond extend %d --by %s",
			b.ID, when.Duration(room.Truncate(time.Minute)))
	}
	afterwards := map[policy.Overrun]string{
		policy.WhenNeeded: "After that, processes that still have its GPUs open will be killed " +
			"when someone else needs the GPUs.",
		policy.AlwaysEnd: "Processes that still have its GPUs open will then be killed.",
		policy.Never:     "After that, new processes cannot open its GPUs.",
	}
	return about(EventEnding, b.UID, b.ID,
		"Booking %d ends in %s, at %s. %s\n%s",
		b.ID, when.Duration(b.End.Sub(now)), when.Format(b.End), afterwards[overrun], advice)
}

// Idle warns that a booking will be given back.
func Idle(b booking.Booking, due time.Time) Notice {
	return about(EventIdle, b.UID, b.ID,
		"No process is using the GPUs of booking %d. If you do not use them by %s, the booking will be released.",
		b.ID, when.Format(due))
}

// LowLoad warns that a booking will be given back because its GPUs do not compute.
func LowLoad(b booking.Booking, percent int, due time.Time) Notice {
	return about(EventIdle, b.UID, b.ID,
		"The GPUs of booking %d are not computing. If none of them reaches %d%% load by %s, "+
			"the booking will be released.",
		b.ID, percent, when.Format(due))
}

// WhyIdle is the reason for an end for idleness, as a clause.
func WhyIdle(r booking.Record) string {
	if r.Ending == booking.LowLoad {
		return "its GPUs were idle for too long: they were not computing (idle_load_release)"
	}
	return "its GPUs were idle for too long: no process had them open (idle_release)"
}

// Cutoff is for an open-ended run that a booking for a set time will end, or no longer will.
func Cutoff(b booking.Booking) Notice {
	if b.Cutoff.IsZero() {
		return about(EventCutoff, b.UID, b.ID,
			"Run %d can keep its GPUs after all: no other booking needs them now.", b.ID)
	}
	return about(EventCutoff, b.UID, b.ID,
		"Run %d will lose its GPUs at %s, because they are booked from that time. To see who has them: "+
			"sessiond bookings",
		b.ID, when.Format(b.Cutoff))
}

// Finished is for a detached run or a sweep that is over.
func Finished(b api.Batch) Notice {
	how := "has succeeded."
	switch {
	case b.Sweep && b.Succeeded < b.Runs:
		how = fmt.Sprintf("has ended: %d of %d runs succeeded. To run the others again: sessiond retry %d",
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
	return about(EventGuest, guest, 0,
		"%s shares booking %d with you. To see which GPUs, and when: sessiond bookings", b.User, b.ID)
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
		how = "Booking %d was released, because " + WhyIdle(r) + "."
	case r.Ending == booking.Expired && r.Start.IsZero():
		how = "Booking %d has ended without starting, because its GPUs did not become free in time. " +
			"To try again: sessiond book"
	case r.Ending == booking.Expired:
		how = "Booking %d has ended."
	case r.Ending == booking.Revoked:
		how = "The administrator has released booking %d."
	case r.Ending == booking.Idle:
		how = "Booking %d was released, because no process had its GPUs open for " + idleLimit.String() + "."
	default:
		return Notice{}, false
	}
	return about(EventEnded, r.UID, r.ID, how, r.ID), true
}

// Taken is for a booking that root has released a part of.
func Taken(b api.Booking, gpus api.Indexes) Notice {
	return about(EventEnded, b.UID, b.ID, "The administrator has taken %s from booking %d.", gpus.Phrase(), b.ID)
}

// Throttled is for a user whom an exclusive booking holds back.
func Throttled(uid api.UID, by booking.Booking) Notice {
	return about(EventExclusive, uid, by.ID, "%s", policy.ExclusiveNotice(by))
}

// Unthrottled is for when that is over.
func Unthrottled(uid api.UID) Notice {
	return about(EventShared, uid, 0, "The exclusive booking is over. Your processes can use all CPUs again.")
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
	return append(lines[:most-1:most-1], fmt.Sprintf("There are %d more processes; see: sessiond status",
		len(lines)-most+1))
}
