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

// within returns an end, or an earlier one if b may not last that long.
func (b Booking) within(end time.Time) time.Time {
	if b.Limits.MaxDuration > 0 {
		return earlier(end, b.Start.Add(time.Duration(b.Limits.MaxDuration)))
	}
	return end
}

// Reach returns how far towards goal b's end can move.
func (c Calendar) Reach(b Booking, goal time.Time) time.Time {
	goal = b.within(goal)
	others := c.rivals(&b, goal)
	slices.SortFunc(others, func(x, y Booking) int { return x.Start.Compare(y.Start) })
	for i, other := range others {
		if len(free(b, b.GPUs, others[i:i+1])) < len(b.GPUs) || !withinLimit(b, b.End, others[:i+1]) {
			return later(b.End, other.Start)
		}
	}
	return later(b.End, goal)
}

// rivals returns the bookings between b's end and goal that do not make way for it.
func (c Calendar) rivals(b *Booking, goal time.Time) (others []Booking) {
	for i := range c.Bookings {
		if other := &c.Bookings[i]; !other.yieldsTo(b) && other.ID != b.ID && other.overlaps(b.End, goal) {
			others = append(others, *other)
		}
	}
	return others
}

// yieldsTo reports whether b makes way for another to last longer. A waiter does for its own user's bookings,
// and for an open-ended run.
func (b *Booking) yieldsTo(other *Booking) bool {
	return b.State == api.Queued && (b.UID == other.UID || other.Rolling)
}

// stretch moves b's end to one within its reach, and finds new places for the waiters that make way.
func (c Calendar) stretch(b *Booking, end time.Time, g Ground) {
	queue := c.waiters()
	for _, waiter := range queue {
		inTheWay := waiter.UID == b.UID && b.Limits.MaxGPUs+waiter.Limits.MaxGPUs > 0 ||
			len(free(*b, b.GPUs, []Booking{*waiter})) < len(b.GPUs)
		waiter.Estimate = waiter.Estimate || inTheWay && waiter.overlaps(b.End, end)
	}
	b.End, b.Told = end, g.Now
	c.placeEstimates(g, queue)
}
