package booking

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
)

// FormatVersion is that of each line of the history, and of a calendar that needs no later one.
const FormatVersion = 1

// Each later format adds what a reader of the one before would get wrong by ignoring it. Each new field is zero for
// what the older formats meant, so that reading an older file is all the migration that it needs.
const (
	formatTurns  = 2 // detached runs, guests, nested runs and turns in the queue
	formatNeeds  = 3 // the model and the memory of a request whose GPUs can still change
	formatParts  = 4 // MIG instances and partitions, which an earlier release would take for their whole cards
	latestFormat = formatParts
)

// format is the oldest that holds the calendar, so that an earlier release can read it for as long as possible.
func (c Calendar) format() int {
	hasNeeds := func(b Booking) bool { return b.Want.Needs != api.Needs{} && b.State != api.Active }
	hasTurns := func(b Booking) bool { return b.Guests != nil || b.Nested || b.Estimate || b.Turn != 0 }
	switch {
	case slices.ContainsFunc(c.Bookings, Booking.namesPart),
		slices.ContainsFunc(c.Batches, func(b Batch) bool { return b.Template.namesPart() }),
		slices.ContainsFunc(c.Leftovers, func(l Leftover) bool { return l.GPU.IsPart() }):
		return formatParts
	case slices.ContainsFunc(c.Bookings, hasNeeds),
		slices.ContainsFunc(c.Batches, func(b Batch) bool { return hasNeeds(b.Template) }):
		return formatNeeds
	case len(c.Batches) > 0 || slices.ContainsFunc(c.Bookings, hasTurns):
		return formatTurns
	}
	return FormatVersion
}

func (b Booking) namesPart() bool {
	return slices.ContainsFunc(b.GPUs, GPU.IsPart) || slices.ContainsFunc(b.Want.Named, GPU.IsPart) ||
		slices.ContainsFunc(b.Returned, Use.IsPart)
}

// Store is a directory with two files. The calendar's is small, and replaced whole. The history is only
// ever added to, and the daemon never reads it, so that its size costs a booking nothing.
type Store string

// SystemStore is the daemon's.
const SystemStore Store = api.StateDir

func (s Store) calendarFile() string { return filepath.Join(string(s), "bookings.json") }
func (s Store) historyFile() string  { return filepath.Join(string(s), "history.jsonl") }

type storedCalendar struct {
	Version int `json:"version"`
	Calendar
}

// Load reads the calendar. It never changes a file that it cannot read.
func (s Store) Load() (Calendar, error) {
	path := s.calendarFile()
	stored, err := api.ReadDocument[storedCalendar](path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Calendar{LastID: s.lastID()}, nil
	case err == nil && stored.Version > latestFormat:
		return Calendar{}, fmt.Errorf("%s has format %d, from a newer gpu-sessiond; install that version again",
			path, stored.Version)
	case err == nil && stored.Version < FormatVersion:
		err = fmt.Errorf("%s has no format version", path)
	case err == nil:
		if err = stored.check(); err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}
	if err != nil {
		return Calendar{}, fmt.Errorf("the bookings are damaged: %w. The file is kept as it is. "+
			"Fix or restore it, or move it away to start with no bookings; then run: sudo sessiond policy reload", err)
	}
	return stored.Calendar, nil
}

// lastID keeps a calendar that starts anew from repeating the history's numbers.
func (s Store) lastID() (last api.BookingID) {
	// What cannot be read cannot be confused either.
	_, _ = s.EachEnded(func(record Record) { last = max(last, record.ID) })
	return last
}

// check finds what no sequence of requests could have made.
func (c Calendar) check() error {
	var last api.BookingID
	for _, b := range c.Bookings {
		placed := b.GPUs != nil || b.State != api.Queued
		switch {
		case b.ID <= last || b.ID > c.LastID:
			return fmt.Errorf("booking %d is out of order", b.ID)
		case !slices.Contains([]api.BookingState{api.Queued, api.Scheduled, api.Pending, api.Active}, b.State):
			return fmt.Errorf("booking %d has no known state", b.ID)
		case b.User == "" || b.Want.Count < 1 || placed && (len(b.GPUs) != b.Want.Count || !b.Start.Before(b.End)):
			return fmt.Errorf("booking %d lacks its user, its GPUs or its time", b.ID)
		case !b.Nested && slices.ContainsFunc(c.around(b, b.Start, b.End), b.sharesCard):
			return fmt.Errorf("booking %d overlaps another", b.ID)
		}
		if _, task := c.Task(b.ID); b.Batch != 0 && task == nil {
			return fmt.Errorf("booking %d is a detached run that has no command", b.ID)
		}
		last = b.ID
	}
	return nil
}

// sharesCard is stricter than GPU.Is, since a card may have been swapped between two bookings.
func (b Booking) sharesCard(other Booking) bool {
	return slices.ContainsFunc(b.GPUs, func(gpu GPU) bool { return slices.Contains(other.GPUs, gpu) })
}

// Save makes c outlast a power cut, and files its ended bookings. If it fails, the old calendar stands.
func (s Store) Save(c Calendar) error {
	var lines []byte
	for _, record := range c.Unfiled {
		lines = append(append(lines, api.Encode(record)...), '\n')
	}
	// The history comes first. After a crash in between, a booking ends a second time, and the later record counts.
	text := []byte(api.Encode(storedCalendar{c.format(), c}) + "\n")
	return durable.ReplaceAfter(s.calendarFile(), text, 0o644, func() error {
		return durable.Append(s.historyFile(), lines, 0o644)
	})
}
