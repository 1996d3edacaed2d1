package booking

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// around returns the bookings other than b that have any of the time from start to end.
func (c Calendar) around(b Booking, start, end time.Time) []Booking {
	return c.Select(func(other Booking) bool { return other.ID != b.ID && other.overlaps(start, end) })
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

// pick returns the GPUs that b would get from start to end, or nil if it does not fit.
func (c Calendar) pick(b Booking, start, end time.Time, g Ground) []GPU {
	others := c.around(b, start, end)
	gpus := free(b, b.Want.pool(g), others)
	if !start.Before(end) || len(gpus) < b.Want.Count || !withinLimit(b, start, others) {
		return nil
	}
	slices.SortStableFunc(gpus, func(x, y GPU) int { return c.nuisance(b, x, g) - c.nuisance(b, y, g) })
	return slices.SortedFunc(slices.Values(gpus[:b.Want.Count]), func(x, y GPU) int { return x.Index - y.Index })
}

// nuisance ranks a GPU by what giving it to b would cost others. The user's own process counts for it,
// since they mean to go on with that; but a run is new work, and wants an empty card.
func (c Calendar) nuisance(b Booking, gpu GPU, g Ground) int {
	current, _ := c.On(gpu)
	switch mine, others := g.held(gpu, b.UID); {
	case current.Rolling:
		return 4
	case others:
		return 3
	case mine && b.Run:
		return 2
	case mine:
		return 0
	}
	return 1
}

func (g Ground) held(gpu GPU, uid api.UID) (mine, others bool) {
	for _, hold := range g.Holds {
		if hold.GPU.Is(gpu) {
			mine, others = mine || hold.UID == uid, others || hold.UID != uid
		}
	}
	return mine, others
}

// earliest finds the first start, a multiple of step, at which b fits. Room opens only where a booking ends.
func (c Calendar) earliest(b Booking, g Ground, step time.Duration) (time.Time, []GPU) {
	from := later(g.Now, b.Want.At)
	starts := []time.Time{from}
	for _, other := range c.Bookings {
		if other.End.After(from) {
			starts = append(starts, other.End)
		}
	}
	slices.SortFunc(starts, time.Time.Compare)
	for _, start := range slices.CompactFunc(starts, time.Time.Equal) {
		start = start.Add(step - time.Second).Truncate(step)
		if gpus := c.pick(b, start, b.Want.endFrom(start), g); gpus != nil {
			return start, gpus
		}
	}
	return time.Time{}, nil
}

// place gives a queued booking the first room. If there is none, as before a fixed end, it waits without a place.
func (c Calendar) place(b *Booking, g Ground) {
	if b.Start, b.GPUs = c.earliest(*b, g, time.Second); b.GPUs == nil {
		b.Start = b.Want.Until
		b.End = b.Start
	} else {
		b.End = b.Want.endFrom(b.Start)
	}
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
	waiters := c.Select(b.yields)
	for _, waiter := range waiters {
		c.Get(waiter.ID).End = waiter.Start
	}
	for _, waiter := range waiters {
		c.place(c.Get(waiter.ID), g)
	}
}
