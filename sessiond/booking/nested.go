package booking

import (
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
	var gpus []GPU
	var end time.Time
	for _, gpu := range run.Want.pool(g) {
		host, has := c.host(run, gpu)
		if !has || len(gpus) == run.Want.Count {
			continue
		}
		mine, others := g.held(gpu, run.UID)
		suits := host.UID == run.UID && !mine && !others && (run.Rolling || !host.End.Before(run.Want.endFrom(g.Now)))
		taken := slices.ContainsFunc(c.Bookings, func(b Booking) bool { return b.Nested && gpu.In(b.GPUs) })
		if !taken && (suits || run.Want.Named != nil) {
			if gpus = append(gpus, gpu); end.IsZero() || host.End.Before(end) {
				end = host.End
			}
		}
	}
	if len(gpus) < run.Want.Count {
		return false
	}
	run.Nested, run.Rolling, run.State, run.GPUs = true, false, api.Active, gpus
	run.Start, run.Since, run.End = g.Now, g.Now, end
	run.untie()
	return true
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
		var ends []time.Time
		for _, gpu := range run.GPUs {
			if host, has := c.host(&run, gpu); has {
				ends = append(ends, host.End)
			}
		}
		if len(ends) < len(run.GPUs) {
			c.End(run.ID, g.Now, Expired)
		} else {
			c.Get(run.ID).End = slices.MinFunc(ends, time.Time.Compare)
		}
	}
}

func errNested(b Booking, verb string) error {
	return fmt.Errorf("run %d uses the GPUs of another booking, so %s that one; \"sessiond bookings\" lists it",
		b.ID, verb)
}
