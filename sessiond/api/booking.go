package api

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// BookingID is a booking's number. 0 is none.
type BookingID uint64

func (id BookingID) String() string { return strconv.FormatUint(uint64(id), 10) }

// ParseBookingID reads a booking's number.
func ParseBookingID(text string) (BookingID, error) {
	id, err := strconv.ParseUint(text, 10, 63)
	if err != nil || id == 0 {
		return 0, fmt.Errorf("%.40q is not a booking's number; \"sessiond bookings\" lists them", text)
	}
	return BookingID(id), nil
}

// BookingState is where a booking is in its life.
type BookingState string

// Only an active booking opens GPUs.
const (
	Queued    BookingState = "queued"    // starts as soon as it can: by its Start, unless that is an Estimate
	Scheduled BookingState = "scheduled" // starts at its Start
	Pending   BookingState = "pending"   // its time has come, but someone else still holds one of its GPUs
	Active    BookingState = "active"
	Ended     BookingState = "ended"
)

// RuntimeDir holds what outlives the daemon, but not a reboot.
const RuntimeDir = "/run/sessiond"

// BegunFile lists the numbers of the bookings that have begun, in JSON. A waiter far back in the queue reads it in
// place of asking the daemon each second: thousands of those calls would slow the bus for logins.
const BegunFile = RuntimeDir + "/begun.json"

// BookRequest asks for GPUs. With nothing set, it asks for one, now, for the default time.
type BookRequest struct {
	Count       int       `json:"count,omitempty"`
	GPUs        []string  `json:"gpus,omitempty"` // indexes, ranges of them, UUIDs or PCI addresses
	Exclusive   bool      `json:"exclusive,omitempty"`
	At          time.Time `json:"at,omitzero"`
	Seconds     uint32    `json:"seconds,omitempty"`
	Until       time.Time `json:"until,omitzero"`
	Wait        bool      `json:"wait,omitempty"` // if they are busy, queue for as long as the calling process lives
	Run         bool      `json:"run,omitempty"`  // end with the calling process
	Note        Text      `json:"note,omitempty"`
	User        string    `json:"user,omitempty"`        // only from root
	Maintenance bool      `json:"maintenance,omitempty"` // only from root
	Name        Text      `json:"name,omitempty"`
	With        []string  `json:"with,omitempty"`   // users to share it with
	Detach      bool      `json:"detach,omitempty"` // with Wait: keep the place after the calling process has ended
	Needs                 // not with GPUs or Exclusive
}

// ExtendRequest moves a booking's end by Seconds, or to Until. ID may be 0 where only one can be meant.
type ExtendRequest struct {
	ID      BookingID `json:"id,omitempty"`
	Seconds uint32    `json:"seconds,omitempty"`
	Until   time.Time `json:"until,omitzero"`
}

// ReleaseRequest gives back a booking, or only the GPUs named. ID may be 0 where only one can be meant.
type ReleaseRequest struct {
	ID   BookingID `json:"id,omitempty"`
	GPUs []string  `json:"gpus,omitempty"`
	// In place of those: several bookings, detached runs or sweeps, each by number or name; or all of the caller's.
	Names []string `json:"names,omitempty"`
	All   bool     `json:"all,omitempty"`
}

// ShareRequest lets users open a booking's GPUs, or with Unshare no longer. ID may be 0 where only one can be meant.
type ShareRequest struct {
	ID      BookingID `json:"id,omitempty"`
	Users   []string  `json:"users"`
	Unshare bool      `json:"unshare,omitempty"`
}

// Booking is a claim on GPUs for a time.
type Booking struct {
	ID          BookingID    `json:"id"`
	UID         UID          `json:"uid"`
	User        string       `json:"user"`
	State       BookingState `json:"state"`
	Count       int          `json:"count"`
	GPUs        Indexes      `json:"gpus"` // those that the machine has now; while it is queued, only planned
	Start       time.Time    `json:"start"`
	End         time.Time    `json:"end"`
	Note        Text         `json:"note,omitempty"`
	Exclusive   bool         `json:"exclusive,omitempty"`
	Maintenance bool         `json:"maintenance,omitempty"`
	Run         bool         `json:"run,omitempty"`       // it ends with its command
	Rolling     bool         `json:"rolling,omitempty"`   // its end moves on while it can
	Position    int          `json:"position,omitempty"`  // in the queue, from 1
	WaitsFor    []Holder     `json:"waits_for,omitempty"` // while it is pending

	Name     Text      `json:"name,omitempty"`
	Guests   []string  `json:"guests,omitempty"`
	UUIDs    []string  `json:"uuids,omitempty"`    // of GPUs, once it has begun
	Estimate bool      `json:"estimate,omitempty"` // it is queued, and may start later than Start
	Latest   time.Time `json:"latest,omitzero"`    // that a rolling end can reach, as things stand
	Nested   bool      `json:"nested,omitempty"`   // it is a run on the GPUs of another booking
	Batch    BookingID `json:"batch,omitempty"`    // it is a detached run
	Index    int       `json:"index,omitempty"`    // in a sweep, from 1
	Missing  []string  `json:"missing,omitempty"`  // describes each of its GPUs that the machine does not have now
	Needs              // as it was asked for
}

// Whose is "alice", or "maintenance".
func (b Booking) Whose() string {
	if b.Maintenance {
		return "maintenance"
	}
	return b.User
}

// Receipt answers a request about one booking. It has either Booking or Busy.
type Receipt struct {
	Version  int         `json:"version"`
	Booking  Booking     `json:"booking,omitzero"`
	Busy     *Busy       `json:"busy,omitempty"`
	Released Indexes     `json:"released,omitempty"`
	Notes    []string    `json:"notes,omitempty"`    // sentences for the user
	Batch    *Batch      `json:"batch,omitempty"`    // for a detached run or a sweep that has not ended
	Ended    []BookingID `json:"ended,omitempty"`    // by a release of Names or All, whose receipt has no Booking
	Features []Feature   `json:"features,omitempty"` // that the daemon has; only from GetBooking(0)
}

// Busy says why nothing was changed.
type Busy struct {
	InTheWay []Booking `json:"in_the_way"`
	MaxGPUs  int       `json:"max_gpus,omitempty"` // set where the user's own limit is what stops them
	Earliest time.Time `json:"earliest,omitzero"`  // the first start that would work
	Latest   time.Time `json:"latest,omitzero"`    // for an extension, the last end that would
}

// Bookings is the calendar.
type Bookings struct {
	Version  int       `json:"version"`
	GPUs     Indexes   `json:"gpus"` // that can be booked
	Bookings []Booking `json:"bookings"`
	Batches  []Batch   `json:"batches,omitempty"`
	Models   []Model   `json:"models,omitempty"` // that can be booked
}

// MissingNote tells the user of the booking's Missing GPUs. It is empty if there are none.
func (b Booking) MissingNote() string {
	if b.Missing == nil {
		return ""
	}
	return fmt.Sprintf("Booking %d is for %s, which sessiond cannot find now. The booking is kept in case that "+
		"changes. To give it up: sessiond release %[1]d", b.ID, strings.Join(b.Missing, " and "))
}

// Waits says what a pending booking is waiting for, with a sentence for each process that is in its way.
func (b Booking) Waits() (lines []string) {
	told := map[int]bool{}
	for _, holder := range b.WaitsFor {
		if !told[holder.PID] {
			lines = append(lines, fmt.Sprintf("Booking %d is waiting for GPU %d: %s still has it open. The process %s.",
				b.ID, holder.GPU, holder.Phrase(), strings.TrimPrefix(holder.Fate(), "it ")))
		}
		told[holder.PID] = true
	}
	if lines == nil && b.State == Pending && b.Missing != nil {
		return []string{b.MissingNote()}
	}
	if lines == nil && b.State == Pending {
		return []string{fmt.Sprintf("Booking %d is waiting until sessiond has checked that its GPUs are free. "+
			"If this takes long, see: sessiond status", b.ID)}
	}
	return lines
}
