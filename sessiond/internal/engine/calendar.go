package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/notify"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

// amendment is a user's change on its way through a step.
type amendment struct {
	change Change
	err    error
	scan   *scanRequest // that can hand over what the change has freed
}

// calendarNews is what a step has done to the calendar.
type calendarNews struct {
	changed   bool
	freed     bool // a user has lost a GPU, and may still hold it
	begun     bool // a booking has become pending
	ended     []booking.Record
	cutoffs   []booking.Booking
	finished  []booking.Batch
	ending    []booking.Booking // their users are due a warning
	amendment *amendment
}

// reviseCalendar brings the calendar up to now, and saves it. If it cannot be saved, it is revised again without
// promises: a full disk must not keep a booking from ending. What the clock decides would come out the same
// after a crash, and a promise would not.
func (l *loop) reviseCalendar(scan *scan) (news calendarNews) {
	news.amendment, l.amendment = l.amendment, nil
	request, last := news.amendment, l.state.Calendar
	if err := l.state.CheckCalendar(); err != nil {
		request.fail(err)
		l.state.SaveErr = nil
		return news
	}
	g, idle := l.state.Ground(l.parts.Processes.Ended), l.findIdle(scan)
	g.Boot = l.parts.Launcher.Boot()
	reading, exits := l.takeReading(), l.launches.takeExits()
	unloaded := l.findUnloaded(reading)
	revise := func(mayPromise bool) (c booking.Calendar) {
		c = last.Clone()
		for _, exit := range exits {
			c.Finish(exit.booking, exit.status, g.Now)
		}
		c.Pass(g)
		reading.count(&c, l.state.Policy.Booking.IdleLoadPercent)
		endEach(&c, idle, g.Now, booking.Idle)
		endEach(&c, unloaded, g.Now, booking.LowLoad)
		if mayPromise {
			l.plan(&c, g, request, scan)
		}
		if scan.succeeded() && scan.trusted {
			justEnded := !slices.Equal(c.Leftovers, last.Leftovers) // so a rule has yet to change
			c.HandOver(g, func(uid api.UID) bool { return !justEnded && l.shutOut(scan, uid) })
		}
		if mayPromise {
			c.Launch(g)
		}
		news.ending, news.cutoffs, news.finished = c.Warn(g), c.NoteCutoffs(g), c.CloseBatches()
		return c
	}

	next := revise(true)
	news.changed = !reflect.DeepEqual(next, last)
	if news.changed || l.state.SaveErr != nil {
		if l.state.SaveErr = saveError(l.parts.Store.Save(next)); l.state.SaveErr != nil {
			request.fail(fmt.Errorf("nothing was changed, because %w", l.state.SaveErr))
			next, l.replan = revise(false), true
			news.changed = !reflect.DeepEqual(next, last)
		}
	}
	news.ended = next.Unfiled[len(last.Unfiled):]
	news.begun = slices.ContainsFunc(next.Select(isPending), func(b booking.Booking) bool {
		before := last.Get(b.ID)
		return before == nil || !before.Begun()
	})
	news.freed = slices.ContainsFunc(next.Leftovers, func(left booking.Leftover) bool {
		return !slices.Contains(last.Leftovers, left)
	})
	if l.state.SaveErr == nil {
		next.Unfiled = nil
	}
	l.state.Calendar = next
	return news
}

func endEach(c *booking.Calendar, ids []api.BookingID, now time.Time, ending booking.Ending) {
	for _, id := range ids {
		if c.Get(id) != nil {
			c.End(id, now, ending)
		}
	}
}

// plan does what makes a promise. The queue comes before a request, and again after it.
func (l *loop) plan(c *booking.Calendar, g booking.Ground, request *amendment, scan *scan) {
	c.Plan(g, l.replan || len(c.Bookings) < len(l.state.Calendar.Bookings))
	l.replan = false
	if request != nil {
		before := len(c.Bookings)
		if request.err = request.change(c, g); request.err == nil {
			c.Plan(g, len(c.Bookings) <= before) // a new booking makes no room
		}
	}
	if scan.succeeded() {
		before := c.Select(isPending)
		c.Dodge(g)
		l.replan = !reflect.DeepEqual(before, c.Select(isPending))
	}
}

func isPending(b booking.Booking) bool { return b.State == api.Pending }

// fail keeps an earlier refusal. There may be no request.
func (a *amendment) fail(err error) {
	if a != nil && a.err == nil {
		a.err = err
	}
}

// saveError names neither of the store's files, so that it reads the same whichever one failed.
func saveError(err error) error {
	if err == nil {
		return nil
	}
	if pathErr, is := errors.AsType[*fs.PathError](err); is {
		err = pathErr.Err
	}
	return fmt.Errorf("the bookings cannot be saved in %s (%w); the administrator must free space or fix the disk",
		api.StateDir, err)
}

// watch is what has been seen of a booking that has begun.
type watch struct {
	used        time.Time // when its user last held one of its GPUs
	toldIdle    bool
	toldWaiting bool
}

// findIdle returns the bookings that have been idle for too long, and warns of those that soon will have.
func (l *loop) findIdle(scan *scan) (idle []api.BookingID) {
	if !scan.succeeded() {
		return nil
	}
	s, limit := &l.state, time.Duration(l.state.Policy.Booking.IdleRelease)
	watches := map[api.BookingID]watch{}
	for _, b := range s.Current().Bookings {
		w, known := l.watches[b.ID]
		unseen := s.InventoryErr != nil || len(s.Missing(b.GPUs)) > 0
		if !known || b.State != api.Active || b.Maintenance || b.Nested || limit == 0 || unseen || s.Holders.Uses(b) {
			w.used, w.toldIdle = s.Holders.At, false
		}
		switch unused := s.Holders.At.Sub(w.used); {
		case unused > limit && w.toldIdle:
			idle = append(idle, b.ID)
		case unused > limit*3/4 && !w.toldIdle:
			w.toldIdle = true
			l.Tell(notify.Idle(b, s.Now.Add(limit-unused)))
		}
		watches[b.ID] = w
	}
	l.watches = watches
	return idle
}

// announce tells users of the changes to their bookings that no command of theirs is there to print.
func (l *loop) announce(last *state.State, news calendarNews) {
	s := &l.state
	for _, r := range news.ended {
		if n, tell := notify.Ended(r, s.Policy.Booking.IdleRelease); tell {
			l.Tell(n)
		} else {
			l.parts.Log.Info(fmt.Sprintf("%s's booking %d has ended: %s", r.User, r.ID, r.Ending))
		}
	}
	for _, b := range s.Active() {
		if before := last.Calendar.Get(b.ID); before != nil && before.State != api.Active && unattended(b, b.Since) {
			l.Tell(notify.Started(s.Describe(b)))
		}
	}
	for _, b := range news.ending {
		l.Tell(notify.Ending(b, s.Now, s.Policy.Booking.Overrun, l.roomToExtend(b)))
	}
	for _, b := range news.cutoffs {
		l.Tell(notify.Cutoff(b))
	}
	for _, batch := range news.finished {
		l.Tell(notify.Finished(state.DescribeBatch(batch)))
	}
}

// roomToExtend is how much of another hour "sessiond extend" would grant a booking's user.
func (l *loop) roomToExtend(b booking.Booking) time.Duration {
	general := l.state.Policy.Booking
	if b.Limits == (booking.Limits{}) && b.UID != 0 { // root may have made it, but its user has limits
		b.Limits = booking.Limits{MaxGPUs: general.MaxGPUs, MaxDuration: general.MaxDuration}
	}
	if l.state.NoPolicy || l.state.SaveErr != nil || b.Limits.MaxGPUs > 0 && len(b.GPUs) > b.Limits.MaxGPUs {
		return 0
	}
	return l.state.Calendar.Reach(b, b.End.Add(time.Hour)).Sub(b.End)
}

// announceWaits tells each user once what their booking is waiting for.
func (l *loop) announceWaits() {
	for _, b := range l.state.InForce().Select(isPending) {
		w, watched := l.watches[b.ID]
		if described := l.state.Describe(b); watched && !w.toldWaiting && described.WaitsFor != nil {
			w.toldWaiting = true
			if l.watches[b.ID] = w; unattended(b, b.Start) {
				l.Tell(notify.Waiting(described))
			}
		}
	}
}

// unattended reports whether something happens to a booking too late for "sessiond book" to have printed it.
func unattended(b booking.Booking, at time.Time) bool { return !b.Run && at.Sub(b.Made) > time.Second }
