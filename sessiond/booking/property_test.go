package booking

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// TestMain seeds the properties. -rapid.seed=N tries others.
func TestMain(m *testing.M) {
	if err := errors.Join(
		flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "150"),
		flag.Set("rapid.steps", "60"), flag.Set("rapid.nofailfile", "true"),
	); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

var limitsOf = map[api.UID]Limits{
	1: {},
	2: {MaxGPUs: 2, MaxDuration: hours(6), Horizon: hours(12)},
	3: {MaxGPUs: 3, MaxDuration: hours(3)},
}

// world drives a calendar as the daemon does, and remembers what each user was promised.
type world struct {
	*machine
	startsBy  map[api.BookingID]time.Time
	lastsTill map[api.BookingID]time.Time
}

func newWorld() *world {
	return &world{newMachine(), map[api.BookingID]time.Time{}, map[api.BookingID]time.Time{}}
}

func minutes(t *rapid.T, label string, most int) time.Duration {
	return time.Duration(rapid.IntRange(1, most).Draw(t, label)) * time.Minute
}

func (w *world) request(t *rapid.T) {
	uid := api.UID(rapid.IntRange(1, 3).Draw(t, "user"))
	b := request(uid, rapid.IntRange(1, 4).Draw(t, "count"), when.Duration(minutes(t, "length", 400)))
	b.Limits = limitsOf[uid]
	switch rapid.IntRange(0, 7).Draw(t, "kind") {
	case 0:
		b.Want.Named = rapid.Permutation(w.GPUs).Draw(t, "named")[:b.Want.Count]
	case 1:
		b.Want.Named, b.Want.Count, b.Want.Exclusive = w.GPUs, len(w.GPUs), true
	case 2:
		b.Want.At = w.Now.Add(minutes(t, "ahead", 900))
	case 3:
		b.Want.Until, b.Want.Length = w.Now.Add(time.Duration(b.Want.Length)), 0
	case 4:
		b.Run, b.Rolling = true, true
	case 5:
		b.Run = true
	}
	if b.Want.Named == nil && w.Models != nil {
		b.Want.Needs = rapid.SampledFrom(slices.SortedFunc(maps.Keys(meets), byClause)).Draw(t, "needs")
	}
	b.Process = process.ID{PID: int(w.LastID) + 1}
	before := w.Clone()
	_, err := w.Book(b, rapid.Bool().Draw(t, "wait"), w.Ground)
	if err != nil && !reflect.DeepEqual(before, w.Calendar) {
		t.Fatalf("a refused request changed the calendar: %v", err)
	}
	if busy, is := errors.AsType[*BusyError](err); is && !busy.Earliest.IsZero() {
		b.Want.At, b.Limits.Horizon = busy.Earliest, 0
		if _, err := before.Book(b, false, w.Ground); err != nil || busy.InTheWay == nil {
			t.Fatalf("%+v, but at that time: %v", busy, err)
		}
	}
}

func (w *world) any(t *rapid.T) Booking {
	if len(w.Bookings) == 0 {
		t.Skip()
	}
	return rapid.SampledFrom(w.Bookings).Draw(t, "booking")
}

func (w *world) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"book": w.request, "book more": w.request,
		"extend": func(t *rapid.T) {
			b := w.any(t)
			if w.Extend(b.ID, b.End.Add(minutes(t, "by", 200)), b.Limits, w.Ground) == nil {
				w.forgive(b.UID)
			}
		},
		"release": func(t *rapid.T) {
			b := w.any(t)
			some := b.GPUs[:rapid.IntRange(0, len(b.GPUs)).Draw(t, "how many")]
			if len(some) == 0 {
				some = nil
			}
			if w.Release(b.ID, some, Released, w.Now) == nil && w.Get(b.ID) == nil {
				delete(w.lastsTill, b.ID)
			}
		},
		"leave": func(t *rapid.T) {
			b := w.any(t)
			w.dead[b.Process] = true
			delete(w.lastsTill, b.ID)
		},
		"wait": func(t *rapid.T) { w.pass(t, minutes(t, "wait", 120)) },
		"":     w.check,
	}
}

// forgive lets a user's waiters slip behind their own extension.
func (w *world) forgive(uid api.UID) {
	for _, b := range w.Queue() {
		if b.UID == uid {
			delete(w.startsBy, b.ID)
		}
	}
}

// pass stops wherever something is due, as the daemon's ticks would.
func (w *world) pass(t *rapid.T, length time.Duration) {
	for goal := w.Now.Add(length); w.Now.Before(goal); w.check(t) {
		next := goal
		for _, b := range w.Bookings {
			for _, due := range []time.Time{b.Start, b.End} {
				if due.After(w.Now) {
					next = earlier(next, due)
				}
			}
		}
		w.Now = next
	}
}

func (w *world) check(t *rapid.T) {
	before := w.Clone()
	w.turn()
	for _, b := range w.Bookings {
		if last := before.Get(b.ID); b.Rolling && last.State != api.Queued && b.End.After(last.End) {
			w.forgive(b.UID)
		}
	}
	err := errors.Join(w.Calendar.check(), w.checkOverlap(), w.checkLimits(), w.checkPromises(), w.checkChoices())
	if err != nil {
		t.Fatalf("at %s: %v\n%s", w.Now, err, api.Encode(w.Bookings))
	}
}

// during is written apart from the calendar's own test for overlap.
func (w *world) during(at time.Time) []Booking {
	return w.Select(func(b Booking) bool { return !b.Nested && !at.Before(b.Start) && at.Before(b.End) })
}

func (w *world) checkOverlap() error {
	for _, b := range w.Bookings {
		owners, all := map[int]api.BookingID{}, w.during(b.Start)
		for _, other := range all {
			if other.Want.Exclusive && len(all) > 1 {
				return fmt.Errorf("exclusive booking %d is not alone", other.ID)
			}
			for _, gpu := range other.GPUs {
				if owners[gpu.Index] != 0 {
					return fmt.Errorf("bookings %d and %d both have GPU %d", owners[gpu.Index], other.ID, gpu.Index)
				}
				owners[gpu.Index] = other.ID
			}
		}
	}
	return nil
}

func (w *world) checkLimits() error {
	for _, b := range w.Bookings {
		limits, count := limitsOf[b.UID], 0
		for _, other := range w.during(b.Start) {
			if other.UID == b.UID {
				count += len(other.GPUs)
			}
		}
		if b.Nested {
			continue
		}
		if limits.MaxGPUs > 0 && count > limits.MaxGPUs ||
			limits.MaxDuration > 0 && b.End.Sub(b.Start) > time.Duration(limits.MaxDuration) ||
			limits.Horizon > 0 && b.State == api.Scheduled && b.Start.Sub(b.Made) > time.Duration(limits.Horizon) {
			return fmt.Errorf("booking %d is over %+v", b.ID, limits)
		}
	}
	return nil
}

func (w *world) checkPromises() error {
	for id, end := range w.lastsTill {
		if b := w.Get(id); end.After(w.Now) && (b == nil || b.End.Before(end)) {
			return fmt.Errorf("booking %d was cut short of %s", id, end)
		}
	}
	for _, b := range w.Bookings {
		promised, was := w.startsBy[b.ID]
		switch {
		case was && b.Start.After(promised):
			return fmt.Errorf("booking %d was put back from %s", b.ID, promised)
		case b.State != api.Active && !b.Start.After(w.Now):
			return fmt.Errorf("booking %d is late", b.ID)
		case b.Nested:
			delete(w.lastsTill, b.ID)
		case b.State != api.Queued:
			w.lastsTill[b.ID] = b.End
		case b.GPUs != nil && !b.Estimate:
			w.startsBy[b.ID] = b.Start
		}
	}
	return nil
}

func TestNoOverlapNoLimitExceededAndNoPromiseBroken(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld()
		w.FIFO = rapid.Bool().Draw(t, "fifo")
		t.Repeat(w.actions())
	})
}

// Whatever is there and whatever the others go on doing, a request for every GPU
// starts by the time that it was first told.
func TestLargeRequestIsNotStarved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld()
		for range 5 {
			w.request(t)
			w.check(t)
		}
		large := request(9, len(w.GPUs), hours(1000))
		id, err := w.Book(large, true, w.Ground)
		if err != nil {
			t.Fatal(err)
		}
		w.check(t)
		told := w.Get(id).Start
		if w.Get(id).Estimate { // then it waits for the open-ended runs before it, and for no later one
			for _, b := range w.Bookings {
				if w.dead[b.Process] = b.Rolling; b.Rolling {
					delete(w.lastsTill, b.ID)
				}
			}
			w.check(t)
			told = w.Get(id).Start
		}
		for w.check(t); w.Get(id).State != api.Active; w.pass(t, minutes(t, "wait", 120)) {
			if w.Now.After(told) {
				t.Fatalf("it has not started by %s", told)
			}
			w.request(t)
			w.check(t)
		}
		if !slices.Equal(w.Get(id).GPUs, w.GPUs) {
			t.Fatalf("it has %v", w.Get(id).GPUs)
		}
	})
}
