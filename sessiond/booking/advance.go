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
	c.interrupt(g)
	had := c.Select(func(b Booking) bool { return b.State == api.Active && !b.Nested })
	for i := range c.Bookings { // an open-ended run outlasts a suspend, a full disk and the daemon's absence
		if b := &c.Bookings[i]; b.rolls() && !b.End.After(g.Now) {
			c.roll(b, g)
		}
	}
	for _, b := range slices.Clone(c.Bookings) {
		switch {
		case b.Process != process.ID{} && g.Ended(b.Process):
			c.End(b.ID, g.Now, CommandEnded)
		case b.Nested: // it ends with the bookings around it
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
	c.settleNested(g)
}

// follows reports whether b's user had all its GPUs until now, and so keeps them without a gap.
// A guest who does not stay must be shut out first.
func follows(b Booking, had []Booking) bool {
	return !slices.ContainsFunc(b.GPUs, func(gpu GPU) bool {
		return !slices.ContainsFunc(had, func(last Booking) bool {
			leaves := slices.ContainsFunc(last.Guests, func(guest Guest) bool { return !b.Admits(guest.UID) })
			return last.UID == b.UID && gpu.CoveredBy(last.GPUs) && !leaves
		})
	})
}

// Plan moves the queue and the ends of rolling runs on. Waiters can move up only if shaken:
// something else has changed since the last Plan.
func (c *Calendar) Plan(g Ground, shaken bool) {
	for i := range c.Bookings {
		if b := &c.Bookings[i]; b.rolls() {
			c.roll(b, g)
		}
	}
	c.settleNested(g)
	c.planQueue(g, shaken)
	for i := range c.Bookings {
		if b := &c.Bookings[i]; b.State == api.Queued && b.overlaps(g.Now, g.Now.Add(time.Second)) {
			b.State, b.Told = api.Pending, g.Now
			b.untie()
		}
	}
	if c.nestWaiters(g) {
		c.Plan(g, true)
	}
	c.feed(g)
	c.promiseStarts(g)
}

func (b *Booking) rolls() bool { return b.Rolling && begun(b.State) }

// roll moves the end in steps, to spare the store.
func (c Calendar) roll(b *Booking, g Ground) {
	length := time.Duration(b.Want.Length)
	if b.End.Sub(g.Now) > length*3/4 && !b.dueWarning(g) {
		return
	}
	if end := c.Reach(*b, g.Now.Add(length)); end.After(b.End) {
		c.stretch(b, end, g)
	}
}

// NoteCutoffs returns the open-ended runs whose Cutoff has changed.
func (c *Calendar) NoteCutoffs(g Ground) (changed []Booking) {
	for i := range c.Bookings {
		b := &c.Bookings[i]
		if !b.Rolling || b.State != api.Active {
			continue
		}
		far := g.Now.Add(2 * when.Longest)
		cutoff := c.Reach(*b, far)
		if cutoff.Equal(b.within(far)) {
			cutoff = time.Time{}
		}
		if !cutoff.Equal(b.Cutoff) {
			b.Cutoff = cutoff
			changed = append(changed, *b)
		}
	}
	return changed
}

// Warn returns the bookings whose users are due a warning of the end, once for each of g.WarnBefore.
func (c *Calendar) Warn(g Ground) (due []Booking) {
	for i, b := range c.Bookings {
		if b.State == api.Active && !b.Nested && b.dueWarning(g) {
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

// Dodge moves a pending booking that named no GPUs onto some that nobody holds and that are as good, so that nothing
// need be ended for it. Being a change of plan, it must be saved.
func (c *Calendar) Dodge(g Ground) {
	for i, b := range c.Bookings {
		if b.State != api.Pending || b.Want.Named != nil || !g.heldByOthers(b.GPUs, b) {
			continue
		}
		gpus := c.timeline(g).pick(b, g.Now, b.End)
		if gpus != nil && !g.heldByOthers(gpus, b) && !g.worse(gpus, b.GPUs) {
			c.Bookings[i].GPUs = gpus
		}
	}
}

func (g Ground) heldByOthers(gpus []GPU, b Booking) bool {
	return slices.ContainsFunc(g.Holds, func(hold Hold) bool { return hold.GPU.In(gpus) && !b.Admits(hold.UID) })
}

// HandOver activates each pending booking whose GPUs nobody else holds or can open.
// shutOut says whether a user was known to have lost their past bookings' GPUs before g.Holds was taken.
func (c *Calendar) HandOver(g Ground, shutOut func(api.UID) bool) {
	c.Leftovers = slices.DeleteFunc(c.Leftovers, func(l Leftover) bool {
		mine, _ := g.held(l.GPU, l.UID)
		return !mine && shutOut(l.UID)
	})
	for i, b := range c.Bookings {
		if slices.ContainsFunc(b.GPUs, func(gpu GPU) bool { return slices.Contains(g.Absent, gpu) }) {
			continue
		}
		contests := func(l Leftover) bool { return !b.Admits(l.UID) && l.GPU.In(b.GPUs) }
		if b.State == api.Pending && !slices.ContainsFunc(c.Leftovers, contests) && !g.heldByOthers(b.GPUs, b) {
			c.Bookings[i].State, c.Bookings[i].Since = api.Active, g.Now
		}
	}
}
