package booking

import (
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// Pass ends and begins what the clock and the ends of processes decide. It promises nothing new,
// so it may take effect unsaved: it would come out the same after a crash.
func (c *Calendar) Pass(g Ground) {
	had := c.Select(func(b Booking) bool { return b.State == api.Active })
	for _, b := range slices.Clone(c.Bookings) {
		switch {
		case b.Process != process.ID{} && g.Ended(b.Process):
			c.End(b.ID, g.Now, CommandEnded)
		case b.State == api.Queued && b.Want.Until.IsZero(): // if its place has passed, Plan finds another
		case !b.End.After(g.Now):
			c.End(b.ID, g.Now, Expired)
		}
	}
	for i := range c.Bookings {
		if b := &c.Bookings[i]; b.State == api.Scheduled && !b.Start.After(g.Now) {
			b.State = api.Pending
			if follows(*b, had) {
				b.State, b.Since = api.Active, b.Start
			}
		}
	}
}

// follows reports whether b's user had all its GPUs until now, and so keeps them without a gap.
func follows(b Booking, had []Booking) bool {
	return !slices.ContainsFunc(b.GPUs, func(gpu GPU) bool {
		return !slices.ContainsFunc(had, func(last Booking) bool { return last.UID == b.UID && gpu.In(last.GPUs) })
	})
}

// Plan moves the queue and the ends of rolling runs on. Waiters can move up only if shaken:
// something else has changed since the last Plan.
func (c *Calendar) Plan(g Ground, shaken bool) {
	for i := range c.Bookings {
		if b := &c.Bookings[i]; b.Rolling && b.Begun() {
			shaken = c.roll(b, g) || shaken
		}
	}
	c.planQueue(g, shaken)
	for i := range c.Bookings {
		if b := &c.Bookings[i]; b.State == api.Queued && b.overlaps(g.Now, g.Now.Add(time.Second)) {
			b.State, b.Told = api.Pending, g.Now
			b.untie()
		}
	}
}

// roll moves the end in steps, to spare the store, and reports whether it did.
func (c Calendar) roll(b *Booking, g Ground) bool {
	length := time.Duration(b.Want.Length)
	if b.End.Sub(g.Now) > length*3/4 && !b.dueWarning(g) {
		return false
	}
	end := c.reach(*b, g.Now.Add(length))
	if !end.After(b.End) {
		return false
	}
	c.stretch(b, end, g)
	return true
}

// Warn returns the bookings whose users are due a warning of the end, once for each of g.WarnBefore.
func (c *Calendar) Warn(g Ground) (due []Booking) {
	for i, b := range c.Bookings {
		if b.State == api.Active && b.dueWarning(g) {
			c.Bookings[i].Told, due = g.Now, append(due, b)
		}
	}
	return due
}

func (b Booking) dueWarning(g Ground) bool {
	return slices.ContainsFunc(g.WarnBefore, func(lead when.Duration) bool {
		due := b.End.Add(-time.Duration(lead))
		return due.After(b.Told) && !due.After(g.Now)
	})
}

// Dodge moves a pending booking that named no GPUs onto some that nobody holds, so that nothing
// need be ended for it. Being a change of plan, it must be saved.
func (c *Calendar) Dodge(g Ground) {
	for i, b := range c.Bookings {
		if b.State != api.Pending || b.Want.Named != nil || !g.heldByOthers(b.GPUs, b.UID) {
			continue
		}
		if gpus := c.timeline(g).pick(b, g.Now, b.End); gpus != nil && !g.heldByOthers(gpus, b.UID) {
			c.Bookings[i].GPUs = gpus
		}
	}
}

func (g Ground) heldByOthers(gpus []GPU, uid api.UID) bool {
	return slices.ContainsFunc(gpus, func(gpu GPU) bool {
		_, others := g.held(gpu, uid)
		return others
	})
}

// HandOver activates each pending booking whose GPUs nobody else holds or can open.
// shutOut says whether a user was known to have lost their past bookings' GPUs before g.Holds was taken.
func (c *Calendar) HandOver(g Ground, shutOut func(api.UID) bool) {
	c.Leftovers = slices.DeleteFunc(c.Leftovers, func(l Leftover) bool {
		mine, _ := g.held(l.GPU, l.UID)
		return !mine && shutOut(l.UID)
	})
	for i, b := range c.Bookings {
		contested := slices.ContainsFunc(c.Leftovers, func(l Leftover) bool { return l.UID != b.UID && l.GPU.In(b.GPUs) })
		if b.State == api.Pending && !contested && !g.heldByOthers(b.GPUs, b.UID) {
			c.Bookings[i].State, c.Bookings[i].Since = api.Active, g.Now
		}
	}
}
