package engine

import (
	"context"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

const (
	tick = time.Second
	// round is the longest that the loop sleeps. It then checks that what it has applied is still in force.
	round = 10 * time.Second
	// stepTimeout stays well under the unit's WatchdogSec. What is left undone stays due.
	stepTimeout = 20 * time.Second
)

// loop is what only the loop's goroutine touches. A restart may forget all of it but the calendar.
type loop struct {
	*Engine
	state     state.State
	devices   state.Devices // before the policy has marked any card
	unmatched []string      // of gpus.unmanaged
	clock     steadyClock

	// Rules are sent again in each new generation, and users are looked up again after each reload.
	generation, reloads  int
	lastRetry, lastRound time.Time

	amendment *amendment // for this step
	replan    bool       // something has changed that may let the queue move
	watches   map[api.BookingID]watch
	// toldLayout has the GPUs of each booking that its user was last told are gone or split.
	toldLayout map[api.BookingID][]booking.GPU

	files, listing, floor, throttling duty
	unknownUnits                      []string
	// inherited are the users who may still have a rule from before the daemon started. It is nil until they are known.
	inherited map[api.UID]bool

	launches launches
	meter    meter
	scans    scans
	reaper   holders.Reaper
	signals  map[string]int
	killErr  error
}

func (l *loop) start(ctx context.Context, config state.Config) {
	l.reaper.Processes = l.parts.Processes
	l.state.Holders.At, l.scans.lastPass, l.lastRound = time.Now(), time.Now(), time.Now()
	l.state.Calendar, l.state.StoreErr = l.parts.Store.Load()
	l.published.Store(&published{&state.Snapshot{}, make(chan struct{})})
	l.throttling.due = true
	l.setConfig(config)
	l.step(ctx)
}

func (l *loop) run(ctx context.Context) {
	for {
		var done chan struct{}
		select {
		case <-ctx.Done():
			return
		case ev := <-l.events:
			ev.change(l)
			done = ev.done
		case <-l.woken:
		case <-time.After(l.rest()):
		}
		l.step(ctx)
		if done != nil {
			close(done)
		}
	}
}

// post hands the result of slow work to the loop.
func (l *loop) post(ctx context.Context, change func(*loop)) {
	select {
	case l.events <- event{change: change}:
	case <-ctx.Done():
	}
}

// step is the whole of reconciling. Its slow parts run in the background under ctx, and come back as events.
func (l *loop) step(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	last := l.Snapshot()
	l.state.Now = l.clock.read(l.parts.Clock, l.parts.Store)
	scan := l.takeScan()
	news := l.reviseCalendar(scan)
	l.apply(bounded, ctx, news.changed)
	l.announce(&last.State, news)
	l.announceLayout()
	l.launch(ctx)
	l.startReading(ctx)
	l.judge(scan)
	l.startScan(ctx, news)
	l.publish(last)
	scan.answer()
}

// rest is how long the loop may sleep.
func (l *loop) rest() time.Duration {
	s := l.Snapshot()
	busy := len(s.InForce().Bookings)+len(s.InForce().Batches) > 0
	if busy || l.failing() || l.clock.doubt() != 0 || l.reaper.Due(time.Now().Add(round)) {
		return l.clock.untilNextSecond(l.parts.Clock) // bookings start and end on whole seconds
	}
	rest := time.Until(l.lastRound.Add(round))
	if l.scans.running == nil {
		rest = min(rest, time.Until(l.scans.lastPass.Add(time.Duration(s.Policy.Strays.Interval))))
	}
	return rest
}

func (l *loop) setConfig(config state.Config) {
	l.state.Config = config
	l.reloads++
	if l.state.StoreErr != nil && l.reloads > 1 {
		l.state.Calendar, l.state.StoreErr = l.parts.Store.Load()
	}
	l.setDevices(l.devices)
}

func (l *loop) setDevices(devices state.Devices) {
	l.devices, l.state.Devices = devices, devices
	l.state.Inventory, l.unmatched = devices.Inventory.Unmanage(l.state.Policy.GPUs.Unmanaged)
	l.generation++
	l.replan, l.lastRetry = true, time.Time{}
	l.files.due, l.listing.due, l.floor.due, l.throttling.due = true, true, true, true
}
