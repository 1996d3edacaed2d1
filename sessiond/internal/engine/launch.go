package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// A detached run starts exactly once, in three steps that a crash can come between. The calendar saves that it is
// launched. The launcher starts it, which does nothing a second time. The launcher forgets it only once the calendar
// has saved its end. After a reboot the launcher has forgotten all, and the calendar calls those runs interrupted.

const launchTimeout = 20 * time.Second

// launches is what the loop knows of the commands that it follows.
type launches struct {
	followed map[api.BookingID]*follower
	exits    []exit

	pruned, pruning bool
	lastPrune       time.Time
}

type follower struct {
	err      error // why the command has not started
	stopping bool
	lastStop time.Time
}

type exit struct {
	booking api.BookingID
	status  *int
}

func (ls *launches) takeExits() (exits []exit) {
	exits, ls.exits = ls.exits, nil
	return exits
}

func (ls *launches) problems() (problems []error) {
	for _, id := range slices.Sorted(maps.Keys(ls.followed)) {
		if err := ls.followed[id].err; err != nil {
			problems = append(problems, fmt.Errorf("detached run %d cannot be started: %w", id, err))
		}
	}
	return problems
}

// launch follows each command that the calendar has launched, and stops those that were released.
func (l *loop) launch(ctx context.Context) {
	if l.state.CheckCalendar() != nil {
		return
	}
	followed := map[api.BookingID]*follower{}
	for _, batch := range l.state.Calendar.Batches {
		for _, task := range batch.Tasks {
			if !task.Launched() {
				continue
			}
			f, launch := l.launches.followed[task.Booking], Launch{batch, task}
			if f == nil {
				f = new(follower)
				go l.follow(ctx, launch, f)
			}
			// It is stopped again and again, since a start may have been on its way.
			if followed[task.Booking] = f; task.Stopped && !f.stopping && time.Since(f.lastStop) >= tick {
				f.stopping, f.lastStop = true, time.Now()
				go func() {
					_ = l.parts.Launcher.Stop(ctx, launch)
					l.post(ctx, func(*loop) { f.stopping = false })
				}()
			}
		}
	}
	for id := range l.launches.followed {
		l.launches.pruned = l.launches.pruned && followed[id] != nil
	}
	l.launches.followed = followed
	l.prune(ctx)
}

// follow starts a command and reports its end. It runs beside the loop, and changes f only through it.
func (l *loop) follow(ctx context.Context, launch Launch, f *follower) {
	persist := func(try func() error) {
		for try() != nil && ctx.Err() == nil {
			time.Sleep(tick)
		}
	}
	var failed bool
	persist(func() error {
		err := l.startCommand(ctx, launch)
		if err != nil || failed {
			l.post(ctx, func(*loop) { f.err = err })
		}
		failed = err != nil
		return err
	})
	persist(func() error {
		status, err := l.parts.Launcher.Wait(ctx, launch)
		if err == nil {
			ended := exit{launch.Task.Booking, status}
			l.post(ctx, func(l *loop) { l.launches.exits = append(l.launches.exits, ended) })
		}
		return err
	})
}

// startCommand does nothing for a booking that has ended meanwhile.
func (e *Engine) startCommand(ctx context.Context, launch Launch) error {
	ctx, cancel := context.WithTimeout(ctx, launchTimeout)
	defer cancel()
	if e.target.Load().Calendar.Get(launch.Task.Booking) == nil {
		return nil
	}
	return e.Place(ctx, launch.Batch.Template.UID, func(by Placing) error {
		if by.InForce().Get(launch.Task.Booking) == nil {
			return nil
		}
		return e.parts.Launcher.Start(ctx, launch, by)
	})
}

// prune has the launcher forget the commands whose ends are saved.
func (l *loop) prune(ctx context.Context) {
	ls := &l.launches
	if ls.pruned || ls.pruning || l.state.SaveErr != nil || time.Since(ls.lastPrune) < tick/2 {
		return
	}
	ls.pruned, ls.pruning, ls.lastPrune = true, true, time.Now()
	saved := l.state.Calendar
	go func() {
		err := l.parts.Launcher.Prune(ctx, func(id api.BookingID) bool {
			_, task := saved.Task(id)
			return task != nil || id > saved.LastID
		})
		l.post(ctx, func(*loop) { ls.pruning, ls.pruned = false, ls.pruned && err == nil })
	}()
}
