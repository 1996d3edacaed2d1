package engine

import (
	"context"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/notify"
)

// readingInterval is how often the loads are read while a booking is active.
const readingInterval = 30 * time.Second

// meter follows the load of the booked GPUs.
type meter struct {
	running  bool
	started  time.Time // the last reading
	finished *reading
	lulls    map[api.BookingID]lull
}

// reading is each GPU's load in percent, where the driver told it.
type reading struct {
	loads     map[booking.GPU]int
	covers    time.Duration // the time that it stands for
	continues bool          // it comes soon enough after the last one to say that nothing happened between them
}

// lull is a row of readings in which none of a booking's GPUs computed.
type lull struct {
	since time.Time
	due   time.Time // when the booking ends, once its user has been warned
}

func (l *loop) startReading(ctx context.Context) {
	interval := readingInterval
	if limit := time.Duration(l.state.Policy.Booking.IdleLoadRelease); limit > 0 {
		interval = min(interval, max(tick, limit/8))
	}
	since, inventory := time.Since(l.meter.started), l.state.Inventory
	if l.meter.running || since < interval-tick/2 || !slices.ContainsFunc(l.state.Active(), isMetered) {
		return
	}
	l.meter.running, l.meter.started = true, time.Now()
	r := &reading{loads: map[booking.GPU]int{}, covers: interval, continues: since < 3*readingInterval}
	go func() {
		loads := l.parts.Meter.Loads(ctx, inventory)
		for _, card := range inventory.Cards {
			if percent := loads[card.Address()].Percent; percent != nil {
				r.loads[booking.GPUOf(card.GPU)] = *percent
			}
		}
		l.post(ctx, func(l *loop) { l.meter.running, l.meter.finished = false, r })
	}()
}

func isMetered(b booking.Booking) bool { return b.State == api.Active && !b.Maintenance && !b.Nested }

func (l *loop) takeReading() (r *reading) {
	r, l.meter.finished = l.meter.finished, nil
	return r
}

// of returns the loads of those of a booking's GPUs that were read.
func (r *reading) of(b booking.Booking) (percents []int) {
	for gpu, percent := range r.loads {
		if gpu.In(b.GPUs) {
			percents = append(percents, percent)
		}
	}
	return percents
}

// count adds the reading, if there is one, to the bookings' busy hours.
func (r *reading) count(c *booking.Calendar, busyPercent int) {
	for i := range c.Bookings {
		if b := &c.Bookings[i]; r != nil && isMetered(*b) {
			for _, percent := range r.of(*b) {
				b.Load.Add(r.covers, percent >= busyPercent)
			}
		}
	}
}

// findUnloaded returns the bookings whose GPUs have not computed for too long, and warns of those that soon will
// not have. A GPU without a reading may be computing.
func (l *loop) findUnloaded(r *reading) (unloaded []api.BookingID) {
	if r == nil {
		return nil
	}
	rules, now, lulls := l.state.Policy.Booking, time.Now(), map[api.BookingID]lull{}
	limit := time.Duration(rules.IdleLoadRelease)
	for _, b := range l.state.Active() {
		percents := r.of(b)
		if limit == 0 || !isMetered(b) || len(percents) < len(b.GPUs) || slices.Max(percents) >= rules.IdleLoadPercent {
			continue
		}
		quiet, known := l.meter.lulls[b.ID]
		if !known || !r.continues {
			quiet = lull{since: now}
		}
		switch {
		case now.Sub(quiet.since) < limit*3/4:
			quiet.due = time.Time{} // the limit may have been raised
		case quiet.due.IsZero():
			quiet.due = now.Add(limit / 4)
			l.Tell(notify.LowLoad(b, rules.IdleLoadPercent, l.state.Now.Add(limit/4)))
		case !now.Before(quiet.due):
			unloaded = append(unloaded, b.ID)
		}
		lulls[b.ID] = quiet
	}
	l.meter.lulls = lulls
	return unloaded
}
