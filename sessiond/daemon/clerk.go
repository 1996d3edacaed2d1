package daemon

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// clerk is what the daemon remembers between turns of the calendar. A restart may forget it.
type clerk struct {
	shaken    bool // the machine has changed, so the queue may move
	patrolled time.Time
	watches   map[api.BookingID]watch
}

// watch is what has been seen of a booking that has begun.
type watch struct {
	used        time.Time // when its user last held one of its GPUs
	toldIdle    bool
	toldWaiting bool
}

// tick lets time pass, and returns how long it is until it must again.
func (d *daemon) tick(ctx context.Context) time.Duration {
	d.reconciling.Lock()
	defer d.reconciling.Unlock()
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	_ = d.turn(ctx, nil) // the status shows a store that cannot be written

	v, now := d.view.Load(), time.Now()
	pending := v.inForce().Select(func(b booking.Booking) bool { return b.State == api.Pending })
	if due := now.Sub(d.clerk.patrolled) > time.Duration(v.policy.Strays.Interval)-tickInterval/2; due || pending != nil || d.reaper.Due(now) {
		_, _ = d.patrol(ctx) // the status shows a scan that fails
	}
	if _, exclusive := v.inForce().Exclusive(); exclusive { // for those who have logged in since
		d.retryAfter(d.throttle(ctx, d.view.Load()))
	}
	if len(v.inForce().Bookings) > 0 || v.saveErr != nil || d.reaper.Due(now.Add(restInterval)) {
		return tickInterval
	}
	return time.Until(d.clerk.patrolled.Add(time.Duration(v.policy.Strays.Interval)))
}

func (d *daemon) ground(v *view) booking.Ground {
	g := booking.Ground{
		Now: time.Now().UTC().Truncate(time.Second), GPUs: namesOf(v.inventory.Select(true)),
		Ended: process.ID.Ended, WarnBefore: v.policy.Booking.WarnBefore,
	}
	for _, verdict := range d.seen.Load().verdicts {
		if verdict.Standing != api.Service && v.policy.Enforce { // else anyone may hold anything
			g.Holds = append(g.Holds, booking.Hold{GPU: verdict.Card, UID: verdict.UID})
		}
	}
	return g
}

// turn brings the calendar up to now, with a user's change if there is one. If it fails, the change is not made.
func (d *daemon) turn(ctx context.Context, change func(*booking.Calendar, booking.Ground) error) (refusal error) {
	v := d.view.Load()
	if v.mode != policy.ModeBooking || v.storeErr != nil {
		return v.checkBooks()
	}
	g := d.ground(v)
	var warn []booking.Booking
	err := d.revise(ctx, func(c *booking.Calendar, mayPromise bool) {
		c.Pass(g)
		if mayPromise {
			// The queue comes before the request, and again after it.
			c.Plan(g, d.clerk.shaken || !same(*c, v.calendar))
			if change != nil {
				if refusal = change(c, g); refusal == nil {
					c.Plan(g, true)
				}
			}
		}
		warn = c.Warn(g)
	})
	d.clerk.shaken = err != nil
	for _, b := range warn {
		d.warnOfEnd(b)
	}
	if refusal == nil && err != nil {
		return fmt.Errorf("nothing was changed, since %w", err)
	}
	return refusal
}

// revise puts a revision of the calendar in force once it is saved. If it cannot be saved, revise makes it
// again without promises: a full disk must not keep a booking from ending.
func (d *daemon) revise(ctx context.Context, revision func(c *booking.Calendar, mayPromise bool)) error {
	last := d.view.Load()
	next := *last
	next.calendar = last.calendar.Clone()
	revision(&next.calendar, true)
	if same(next.calendar, last.calendar) && last.saveErr == nil && last.calendar.Unfiled == nil {
		return nil
	}
	next.saveErr = nil
	if err := booking.SystemStore.Save(next.calendar); err != nil {
		next.saveErr = fmt.Errorf("the bookings cannot be saved in %s (%w); the administrator must make room or mend the disk", booking.SystemStore, cause(err))
		if last.saveErr == nil {
			d.log.errorf("%v", next.saveErr)
		}
		next.calendar = last.calendar.Clone()
		revision(&next.calendar, false)
	}
	ended := next.calendar.Unfiled[len(last.calendar.Unfiled):]
	if next.saveErr == nil {
		next.calendar.Unfiled = nil
	}
	d.apply(ctx, last, &next)
	d.announce(last, &next, ended)
	return next.saveErr
}

func same(a, b booking.Calendar) bool { return reflect.DeepEqual(a, b) }

// cause leaves out the name of a temporary file.
func cause(err error) error {
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		err = inner
	}
	return err
}

// apply is reconcile for a view in which only the calendar has changed. It asks nothing of the driver,
// and leaves alone the users whom the change does not concern.
func (d *daemon) apply(ctx context.Context, last, next *view) {
	ctx = context.WithoutCancel(ctx) // the change is saved, so it is not the caller's to give up on
	if next.lacksUVM() && !last.lacksUVM() {
		d.reconcile(ctx, *next)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	concerned := slices.DeleteFunc(append(last.bookers(), next.bookers()...), func(uid api.UID) bool {
		return last.rule(uid, false).Equal(next.rule(uid, false))
	})
	d.retryAfter(errors.Join(
		next.inventory.MakeNodes(next.openCards()), d.publish(next), d.setUsers(ctx, next, concerned), d.throttle(ctx, next)))
}

// handOver activates the bookings that nobody is in the way of, by the last sighting, and ends the idle ones.
func (d *daemon) handOver(ctx context.Context) {
	v := d.view.Load()
	if v.mode != policy.ModeBooking || v.storeErr != nil {
		return
	}
	g, idle := d.ground(v), d.watchBookings(v)
	_ = d.revise(ctx, func(c *booking.Calendar, mayPromise bool) { // the status shows a store that cannot be written
		if mayPromise {
			c.Dodge(g)
		}
		c.HandOver(g, func(uid api.UID) bool { return uid == 0 || !v.policy.Enforce || d.gate.Knows(uid) })
		for _, id := range idle {
			c.End(id, g.Now, booking.Idle)
		}
	})
	d.clerk.shaken = d.clerk.shaken || !same(v.calendar, d.view.Load().calendar)
}

// watchBookings returns the bookings that have been idle for too long, and warns of those that soon will have.
func (d *daemon) watchBookings(v *view) (idle []api.BookingID) {
	seen, limit := d.seen.Load(), time.Duration(v.policy.Booking.IdleRelease)
	watches := map[api.BookingID]watch{}
	for _, b := range v.calendar.Select(booking.Booking.Begun) {
		w, known := d.clerk.watches[b.ID]
		if !known || b.State != api.Active || b.Maintenance || limit == 0 || len(v.cardsOf(b.GPUs)) == 0 || seen.shows(b) {
			w.used, w.toldIdle = seen.at, false
		}
		switch unused := seen.at.Sub(w.used); {
		case unused > limit && w.toldIdle:
			idle = append(idle, b.ID)
		case unused > limit*3/4 && !w.toldIdle:
			w.toldIdle = true
			d.warnOfIdleness(b, time.Now().Add(limit-unused))
		}
		watches[b.ID] = w
	}
	d.clerk.watches = watches
	return idle
}
