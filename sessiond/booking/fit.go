package booking

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// around returns the bookings other than b that have any of the time from start to end.
func (c Calendar) around(b Booking, start, end time.Time) (others []Booking) {
	for i := range c.Bookings {
		if other := &c.Bookings[i]; other.ID != b.ID && other.overlaps(start, end) {
			others = append(others, *other)
		}
	}
	return others
}

// free returns those of gpus that b could have beside others.
func free(b Booking, gpus []GPU, others []Booking) []GPU {
	return slices.DeleteFunc(slices.Clone(gpus), func(gpu GPU) bool {
		return slices.ContainsFunc(others, func(other Booking) bool {
			return b.Want.Exclusive || other.Want.Exclusive || gpu.In(other.GPUs)
		})
	})
}

// withinLimit reports whether b's user can have b beside others, from start on.
func withinLimit(b Booking, start time.Time, others []Booking) bool {
	if b.Limits.MaxGPUs == 0 {
		return true
	}
	own := slices.DeleteFunc(slices.Clone(others), func(other Booking) bool { return other.UID != b.UID })
	// The count can rise only where a booking starts.
	for _, rise := range own {
		at, count := later(rise.Start, start), b.Want.Count
		for _, other := range own {
			if other.overlaps(at, at.Add(time.Second)) {
				count += len(other.GPUs)
			}
		}
		if count > b.Limits.MaxGPUs {
			return false
		}
	}
	return true
}

// pool is the GPUs that would do.
func (w Want) pool(g Ground) []GPU {
	if w.Named != nil {
		return w.Named
	}
	return g.GPUs
}

func (w Want) endFrom(start time.Time) time.Time {
	return cmp.Or(w.Until, start.Add(time.Duration(w.Length)))
}

func (g Ground) held(gpu GPU, uid api.UID) (mine, others bool) {
	for _, hold := range g.Holds {
		if hold.GPU.Is(gpu) {
			mine, others = mine || hold.UID == uid, others || hold.UID != uid
		}
	}
	return mine, others
}

// reach returns how far towards goal b's end can move. Its user's own waiters are not in the way.
func (c Calendar) reach(b Booking, goal time.Time) time.Time {
	if b.Limits.MaxDuration > 0 {
		goal = earlier(goal, b.Start.Add(time.Duration(b.Limits.MaxDuration)))
	}
	others := slices.DeleteFunc(c.around(b, b.End, goal), b.yields)
	slices.SortFunc(others, func(x, y Booking) int { return x.Start.Compare(y.Start) })
	for i, other := range others {
		if len(free(b, b.GPUs, others[i:i+1])) < len(b.GPUs) || !withinLimit(b, b.End, others[:i+1]) {
			return later(b.End, other.Start)
		}
	}
	return later(b.End, goal)
}

// yields reports whether other makes way for b. Else a user's queued runs would cut their running ones short.
func (b Booking) yields(other Booking) bool { return other.State == api.Queued && other.UID == b.UID }

// stretch moves b's end to one within its reach, and finds its user's waiters new places.
func (c Calendar) stretch(b *Booking, end time.Time, g Ground) {
	b.End, b.Told = end, g.Now
	t := c.timeline(g)
	waiters := slices.DeleteFunc(slices.Clone(t.byUser[b.UID]), func(other *Booking) bool { return !b.yields(*other) })
	for _, waiter := range waiters {
		t.move(waiter, waiter.Start, waiter.Start, nil)
	}
	for _, waiter := range waiters {
		start, end, gpus := t.firstRoom(waiter)
		t.move(waiter, start, end, gpus)
	}
}
