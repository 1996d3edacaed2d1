// Package booking is the calendar of who has which GPU when, and its store. The calendar is pure:
// it is told the time, and what is known of the machine.
package booking

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// GPU names a card, or a part of one, across reboots, which its minor and its index do not.
type GPU struct {
	UUID  string `json:"uuid,omitempty"`
	Bus   string `json:"bus"`
	Index int    `json:"index"` // when it was booked; only for the history
	Part  Part   `json:"part,omitzero"`
}

// Part names a MIG instance or a partition. Its UUID is not enough: the driver derives that from where the part lies
// on its card, so a part of another size can have the same.
type Part struct {
	Name     string `json:"name"`
	Profile  string `json:"profile,omitempty"`
	CardUUID string `json:"card_uuid,omitempty"`
}

// GPUOf names a card.
func GPUOf(card api.GPU) GPU {
	return GPU{card.UUID, card.Bus, card.Index, Part{card.Part.Name, card.Part.Profile, card.Part.CardUUID}}
}

// IsPart reports whether g is a MIG instance or a partition.
func (g GPU) IsPart() bool { return g.Part.Name != "" }

// Phrase names a GPU without its index, which may since have gone to another.
func (g GPU) Phrase() string {
	if g.IsPart() {
		return fmt.Sprintf("the %s instance %s of the card at %s", g.Part.Profile, g.Part.Name, g.Bus)
	}
	return "the card at " + g.Bus
}

// Is reports whether two names may lead to the same hardware, so that two users cannot have them at one time.
// That is so of a card and each of its parts, and of a part that is not identified and any that has had its place.
func (g GPU) Is(other GPU) bool {
	if !g.IsPart() || !other.IsPart() {
		return g.onCardOf(other)
	}
	unidentified := g.Part.Profile == "" || other.Part.Profile == ""
	return g.Part.Name == other.Part.Name && g.onCardOf(other) &&
		(unidentified || g.UUID == other.UUID && g.Part.Profile == other.Part.Profile)
}

// Covers reports whether a booking of g opens other. That of a card opens its parts. That of a part opens no other
// part, and not its card.
func (g GPU) Covers(other GPU) bool {
	return g.Is(other) && (!g.IsPart() || other.IsPart() && g.Part.Profile == other.Part.Profile)
}

// CoveredBy reports whether any of gpus covers g.
func (g GPU) CoveredBy(gpus []GPU) bool {
	return slices.ContainsFunc(gpus, func(booked GPU) bool { return booked.Covers(g) })
}

// onCardOf goes by the address only for want of a UUID, which the driver may not know until the card is first used.
func (g GPU) onCardOf(other GPU) bool {
	if mine, theirs := g.cardUUID(), other.cardUUID(); mine != "" && theirs != "" {
		return mine == theirs
	}
	return g.Bus == other.Bus
}

func (g GPU) cardUUID() string {
	if g.IsPart() {
		return g.Part.CardUUID
	}
	return g.UUID
}

// In reports whether g Is one of gpus.
func (g GPU) In(gpus []GPU) bool { return slices.ContainsFunc(gpus, g.Is) }

// Limits bind one user. 0 is no limit.
type Limits struct {
	MaxGPUs     int           `json:"max_gpus,omitempty"`
	MaxDuration when.Duration `json:"max_duration,omitempty"`
	Horizon     when.Duration `json:"horizon,omitempty"`
}

// Want is what was asked for. It has either Length or Until.
type Want struct {
	Count     int           `json:"count"`
	Named     []GPU         `json:"named,omitempty"`
	Exclusive bool          `json:"exclusive,omitempty"`
	At        time.Time     `json:"at,omitzero"`
	Length    when.Duration `json:"length,omitempty"`
	Until     time.Time     `json:"until,omitzero"`
	api.Needs               // if none is Named
}

// Booking is a claim on GPUs from Start until End. A queued one holds its planned place like any other,
// which is what keeps later requests from delaying it.
type Booking struct {
	ID          api.BookingID    `json:"id"`
	UID         api.UID          `json:"uid"`
	User        string           `json:"user"`
	Note        api.Text         `json:"note,omitempty"`
	Made        time.Time        `json:"made"`
	Want        Want             `json:"want"`
	Limits      Limits           `json:"limits"`
	Maintenance bool             `json:"maintenance,omitempty"`
	Run         bool             `json:"run,omitempty"`
	Rolling     bool             `json:"rolling,omitempty"`
	Process     process.ID       `json:"process,omitzero"` // whose end ends it: the waiter's, or the command's
	State       api.BookingState `json:"state"`
	GPUs        []GPU            `json:"gpus"`
	Start       time.Time        `json:"start"`
	End         time.Time        `json:"end"`
	Since       time.Time        `json:"since,omitzero"` // when it was handed over
	Told        time.Time        `json:"told"`           // when its user last heard of its end
	Returned    []Use            `json:"returned,omitempty"`

	Name api.Text `json:"name,omitempty"`
	// Batch is set for a detached run. Index is which command of a sweep it is, from 1.
	Batch  api.BookingID `json:"batch,omitempty"`
	Index  int           `json:"index,omitempty"`
	Guests []Guest       `json:"guests,omitempty"`
	// Nested is a run on GPUs that its user has by other bookings. It takes no room of its own.
	Nested bool `json:"nested,omitempty"`
	// The queue is in the order of Turn, and then of ID.
	Turn int `json:"turn,omitempty"`
	// Estimate is a waiter that was promised no start. It makes way for those ahead of it, and for open-ended runs.
	Estimate bool `json:"estimate,omitempty"`
	// Cutoff is when a booking for a set time ends this open-ended run, as its user was last told.
	Cutoff time.Time `json:"cutoff,omitzero"`
	Load   Load      `json:"load,omitzero"`
}

// Use is a GPU that a booking has had, and until when.
type Use struct {
	GPU
	Until time.Time `json:"until"`
}

// Begun reports whether the booking's time has come.
func (b Booking) Begun() bool { return begun(b.State) }

func begun(state api.BookingState) bool { return state == api.Pending || state == api.Active }

// overlaps takes a booking that has begun to have all the time before its end: a clock that is set back frees no GPU.
func (b *Booking) overlaps(start, end time.Time) bool {
	return !b.Nested && start.Before(b.End) && b.Start.Before(b.End) && (b.Start.Before(end) || begun(b.State))
}

// Ending is why a booking ended.
type Ending string

// The ways in which a booking ends.
const (
	Expired      Ending = "expired"
	Released     Ending = "released"
	Revoked      Ending = "released by root"
	CommandEnded Ending = "command ended"
	Idle         Ending = "idle"
	LowLoad      Ending = "idle by load"
	Interrupted  Ending = "interrupted"
)

// Record is a booking that has ended.
type Record struct {
	Version     int           `json:"version"`
	ID          api.BookingID `json:"id"`
	UID         api.UID       `json:"uid"`
	User        string        `json:"user"`
	Note        api.Text      `json:"note,omitempty"`
	Exclusive   bool          `json:"exclusive,omitempty"`
	Maintenance bool          `json:"maintenance,omitempty"`
	Made        time.Time     `json:"made"`
	Start       time.Time     `json:"start,omitzero"` // when it was handed over, if ever
	End         time.Time     `json:"end"`
	Ending      Ending        `json:"ending"`
	GPUs        []Use         `json:"gpus"`
	Load        Load          `json:"load,omitzero"`
	Name        api.Text      `json:"name,omitempty"`
	Batch       api.BookingID `json:"batch,omitempty"`
	Index       int           `json:"index,omitempty"`
	Exit        *int          `json:"exit,omitempty"` // of a detached run, as a shell would give it
}

// Record is what the booking would leave, if it ended now.
func (b Booking) Record(now time.Time, ending Ending) Record {
	end := earlier(b.End, now)
	gpus := append(uses(b.GPUs, end), b.Returned...)
	if b.Nested { // its hours are those of the booking around it
		gpus = uses(b.GPUs, b.Since)
	}
	return Record{
		Version: FormatVersion, ID: b.ID, UID: b.UID, User: b.User, Note: b.Note,
		Exclusive: b.Want.Exclusive, Maintenance: b.Maintenance,
		Made: b.Made, Start: b.Since, End: end, Ending: ending, GPUs: gpus, Load: b.Load,
		Name: b.Name, Batch: b.Batch, Index: b.Index,
	}
}

func uses(gpus []GPU, until time.Time) (list []Use) {
	for _, gpu := range gpus {
		list = append(list, Use{gpu, until})
	}
	return list
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
