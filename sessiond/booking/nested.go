package booking

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// host returns the booking by which a run's user has a GPU now.
func (c Calendar) host(run *Booking, gpu GPU) (Booking, bool) {
	host, booked := c.On(gpu)
	return host, booked && host.State == api.Active && !host.Run && !host.Maintenance && host.Admits(run.UID) &&
		(host.Want.Exclusive || !run.Want.Exclusive)
}

// nest puts a run on GPUs that its user has already, and reports whether enough of them are not in use.
// Unless it names them, they are the user's own, nothing holds them, and they last as long as it asks for.
func (c Calendar) nest(run *Booking, g Ground) bool {
	if !run.Run || run.Want.At.After(g.Now) {
		return false
	}
	var best selection
	for _, pool := range run.Want.pools(g) {
		var offers []offer
		for _, gpu := range pool {
			if c.spare(run, gpu, g) {
				offers = append(offers, run.Want.offer(gpu, g.Models[gpu], cost{}))
			}
		}
		if s := cheapest(offers, run.Want.Count); s.beats(best) {
			best = s
		}
	}
	if best.gpus == nil {
		return false
	}
	run.Nested, run.Rolling, run.State, run.GPUs = true, false, api.Active, best.gpus
	run.Start, run.Since = g.Now, g.Now
	run.End, _ = c.hostsEnd(run)
	run.untie()
	return true
}

func (c Calendar) spare(run *Booking, gpu GPU, g Ground) bool {
	host, has := c.host(run, gpu)
	if !has || slices.ContainsFunc(c.Bookings, func(b Booking) bool { return b.Nested && gpu.In(b.GPUs) }) {
		return false
	}
	mine, others := g.held(gpu, run.UID)
	lasts := run.Rolling || !host.End.Before(run.Want.endFrom(g.Now))
	return run.Want.Named != nil || host.UID == run.UID && !mine && !others && lasts
}

// hostsEnd is when the first of the bookings around a run ends. It is false if one has ended already.
func (c Calendar) hostsEnd(run *Booking) (end time.Time, hosted bool) {
	for _, gpu := range run.GPUs {
		host, has := c.host(run, gpu)
		if !has {
			return end, false
		}
		end = earlier(cmp.Or(end, host.End), host.End)
	}
	return end, true
}

// nestWaiters starts the queued runs whose users have GPUs to spare, and reports whether there were any.
func (c Calendar) nestWaiters(g Ground) (nested bool) {
	current, hosts := c.Current(), map[api.UID]bool{}
	for _, b := range current.Bookings {
		for _, uid := range b.Users() {
			hosts[uid] = hosts[uid] || !b.Run
		}
	}
	for i := range c.Bookings { // each user's turns are in this order
		if b := &c.Bookings[i]; b.Run && b.State == api.Queued && hosts[b.UID] && current.nest(b, g) {
			current.Bookings, nested = append(current.Bookings, *b), true
		}
	}
	return nested
}

// settleNested gives each nested run the end of the bookings around it, and ends one that has lost a GPU.
func (c *Calendar) settleNested(g Ground) {
	for _, run := range c.Select(func(b Booking) bool { return b.Nested }) {
		if end, hosted := c.hostsEnd(&run); hosted {
			c.Get(run.ID).End = end
		} else {
			c.End(run.ID, g.Now, Expired)
		}
	}
}

func errNested(b Booking, verb string) error {
	return fmt.Errorf("run %d uses the GPUs of another booking, so %s that booking instead; "+
		`"sessiond bookings" shows its number`, b.ID, verb)
}
