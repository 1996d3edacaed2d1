// Package engine is the daemon's one reconcile loop. Each event, whether a request, a tick, a reload, a device or a
// scan, leads to the same step: work out the next state, save it, apply its rules, check them, and publish a
// snapshot. What fails stays due, and the next step tries it again.
package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/notify"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

// ErrBusy means that the loop did not take a request in time. Nothing was done.
var ErrBusy = errors.New("sessiond is too busy; try again")

// Engine is the way in to the loop. Its methods are safe for concurrent use.
type Engine struct {
	parts  Parts
	events chan event
	woken  chan struct{}
	users  userTable

	target    atomic.Pointer[target]
	published atomic.Pointer[published]
	loop      loop // only Run touches it
}

// event changes the loop's state. The step that follows closes done.
type event struct {
	change func(*loop)
	done   chan struct{}
}

type published struct {
	*state.Snapshot
	replaced chan struct{}
}

// Start takes the first step, and runs the loop until ctx ends. It returns once that step's users have their rules,
// or have failed to get them.
func Start(ctx context.Context, parts Parts, config state.Config, devices state.Devices) (*Engine, error) {
	e := &Engine{parts: parts, events: make(chan event), woken: make(chan struct{}, 1)}
	e.loop = loop{Engine: e, devices: devices, clock: steadyClock{boot: parts.Store.BootTime()}}
	e.loop.start(ctx, config)
	go e.loop.run(ctx)
	_, err := e.Await(ctx, lookedUp)
	return e, err
}

func lookedUp(s *state.Snapshot) bool { return len(s.LookingUp) == 0 }

// Snapshot is the state after the last step. It never waits.
func (e *Engine) Snapshot() *state.Snapshot { return e.published.Load().Snapshot }

// Await returns the first snapshot that is as wanted, or with an error the last one.
func (e *Engine) Await(ctx context.Context, wanted func(*state.Snapshot) bool) (*state.Snapshot, error) {
	for {
		p := e.published.Load()
		if wanted(p.Snapshot) {
			return p.Snapshot, nil
		}
		select {
		case <-p.replaced:
		case <-ctx.Done():
			return p.Snapshot, ctx.Err()
		}
	}
}

// Wake has the loop take a step soon.
func (e *Engine) Wake() {
	select {
	case e.woken <- struct{}{}:
	default:
	}
}

// do runs change in the loop, and waits for the step after it. Once the loop has taken it, ctx no longer matters.
func (e *Engine) do(ctx context.Context, change func(*loop)) error {
	ev := event{change, make(chan struct{})}
	if ctx.Err() != nil {
		return ErrBusy
	}
	select {
	case e.events <- ev:
		<-ev.done
		return nil
	case <-ctx.Done():
		return ErrBusy
	}
}

// Ping returns once the loop has taken a step.
func (e *Engine) Ping(ctx context.Context) error { return e.do(ctx, func(*loop) {}) }

// FindUsers gives their rule to the users whose slice has started without a login through the module.
func (e *Engine) FindUsers(ctx context.Context) error {
	return e.do(ctx, func(l *loop) { l.listing.due = true })
}

// SetConfig puts a policy in force, and sends every rule again.
func (e *Engine) SetConfig(ctx context.Context, config state.Config) error {
	if err := e.do(ctx, func(l *loop) { l.setConfig(config) }); err != nil {
		return err
	}
	_, err := e.Await(ctx, lookedUp)
	return err
}

// SetDevices puts an inventory in force, and sends every rule again: systemd resolves drivers' names only then.
func (e *Engine) SetDevices(ctx context.Context, devices state.Devices) error {
	return e.do(ctx, func(l *loop) { l.setDevices(devices) })
}

// Change is a user's change to the calendar. If it fails, it must have changed nothing.
type Change func(*booking.Calendar, booking.Ground) error

// Amend makes a change, saves it, and hands over what it frees as far as it can before ctx ends.
// With an error, nothing was changed.
func (e *Engine) Amend(ctx context.Context, user api.UID, change Change) (*state.Snapshot, error) {
	request := &amendment{change: change}
	err := e.do(ctx, func(l *loop) { l.amendment = request })
	if err := cmp.Or(err, request.err); err != nil {
		return e.Snapshot(), err
	}
	if request.scan != nil {
		_ = request.scan.wait(ctx) // without it, the booking is pending
	}
	s, _ := e.Await(ctx, func(s *state.Snapshot) bool { return !slices.Contains(s.LookingUp, user) }) // else it is due
	return s, nil
}

// Look returns a snapshot with fresh holders, if a scan succeeds before ctx ends. It moves no holder on.
func (e *Engine) Look(ctx context.Context) *state.Snapshot {
	const fresh = 200 * time.Millisecond
	if time.Since(e.Snapshot().Holders.At) > fresh {
		_, _ = e.scan(ctx, forLooking) // the snapshot has the error
	}
	return e.Snapshot()
}

// Reap scans, and moves each holder without a claim on by one stage. With dryRun it only says what that would do.
func (e *Engine) Reap(ctx context.Context, dryRun bool) ([]holders.Event, error) {
	if dryRun {
		return e.scan(ctx, forDryRun)
	}
	return e.scan(ctx, forReaping)
}

func (e *Engine) scan(ctx context.Context, purpose purpose) ([]holders.Event, error) {
	asked := make(chan *scanRequest, 1)
	select {
	case e.events <- event{change: func(l *loop) { asked <- l.requestScan(purpose) }}:
	case <-ctx.Done():
		return nil, ErrBusy
	}
	request := <-asked
	if err := request.wait(ctx); err != nil {
		return nil, err
	}
	return request.events, request.err
}

// Tell sends a notice. One about a booking also reaches the runs that are nested in it.
func (e *Engine) Tell(n notify.Notice) {
	t := e.target.Load()
	if host := t.Calendar.Get(n.Booking); host != nil {
		for _, run := range t.Active() {
			if run.Nested && slices.ContainsFunc(run.GPUs, func(gpu booking.GPU) bool { return gpu.In(host.GPUs) }) {
				n.Runs = append(n.Runs, run.ID)
			}
		}
	}
	e.parts.Notifier.Send(n, t.Policy.NotifyCommand)
}
