package holders

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// MaxKills is how many processes one pass sends SIGTERM, which bounds the harm of a mistake.
const MaxKills = 32

// dying is how long a process may take to go after SIGKILL: freeing much memory is slow.
const dying = 10 * time.Second

// Reaper takes condemned holders through their stages. The zero value is ready to use.
type Reaper struct {
	Processes Processes // nil for the machine's own

	mu    sync.Mutex
	cases map[process.ID]proceeding
}

// Processes is what a reaper does to processes, and asks of them.
type Processes interface {
	Signal(process.ID, unix.Signal) error
	Ended(process.ID) bool
	Exiting(process.ID) bool
}

// Kernel is the machine's processes.
type Kernel struct{}

// Ended is false where that cannot be told.
func (Kernel) Ended(id process.ID) bool { return id.Ended() }

// Exiting reports whether the process is on its way out.
func (Kernel) Exiting(id process.ID) bool { return id.Exiting() }

func (r *Reaper) processes() Processes {
	if r.Processes == nil {
		return Kernel{}
	}
	return r.Processes
}

// proceeding is how far things have come with a process that has no claim.
type proceeding struct {
	verdicts []Verdict // at the last pass
	stage    api.Stage
	due      time.Time // with a monotonic reading, so that setting the clock hastens nothing
}

// Event is a process that is new to the reaper, or has reached another stage.
type Event struct {
	Verdict
	Signal unix.Signal // that it was sent, or 0
	Err    error       // why it could not be
}

// Pass moves each process on by at most one stage, and returns what happened. With dryRun it only says what would.
func (r *Reaper) Pass(verdicts []Verdict, timing policy.Strays, now time.Time, dryRun bool) (events []Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	cases := map[process.ID]proceeding{}
	for _, v := range verdicts {
		if v.Standing.Unclaimed() {
			cases[v.ID] = proceeding{append(cases[v.ID].verdicts, v), r.cases[v.ID].stage, r.cases[v.ID].due}
		}
	}
	maps.Copy(cases, r.carriedOver())
	terminated := 0
	byPID := func(a, b process.ID) int { return cmp.Compare(a.PID, b.PID) }
	for _, id := range slices.SortedFunc(maps.Keys(cases), byPID) {
		c := cases[id]
		next, signal := c.advance(timing, now)
		if signal == unix.SIGTERM {
			if terminated++; terminated > MaxKills {
				continue
			}
		}
		event := Event{Verdict: next.worst(), Signal: signal}
		if signal != 0 && !dryRun {
			if event.Err = r.processes().Signal(id, signal); errors.Is(event.Err, process.ErrEnded) ||
				errors.Is(event.Err, unix.ESRCH) {
				delete(cases, id)
				continue
			}
		}
		if _, known := r.cases[id]; !known || next.stage != c.stage {
			events = append(events, event)
		}
		cases[id] = next
	}
	if !dryRun {
		r.cases = cases
	}
	return events
}

// carriedOver returns the processes that are past saving, and still there.
// One that hangs as it closes a GPU shows in no scan.
func (r *Reaper) carriedOver() map[process.ID]proceeding {
	cases := map[process.ID]proceeding{}
	for id, c := range r.cases {
		if c.doomed() && !r.processes().Ended(id) || c.stage == api.Terminated && r.processes().Exiting(id) {
			cases[id] = c
		}
	}
	return cases
}

func (c proceeding) doomed() bool { return c.stage == api.Killed || c.stage == api.Stuck }

func (c proceeding) advance(timing policy.Strays, now time.Time) (proceeding, unix.Signal) {
	switch {
	case !c.doomed() && !c.worst().Condemned(): // so booking the GPU again saves a process
		return proceeding{verdicts: c.verdicts}, 0
	case c.stage == api.Untouched:
		return proceeding{c.verdicts, api.Warned, now.Add(time.Duration(timing.Interval))}, 0
	case c.stage == api.Stuck || now.Before(c.due):
		return c, 0
	case c.stage == api.Warned:
		return proceeding{c.verdicts, api.Terminated, now.Add(time.Duration(timing.Grace))}, unix.SIGTERM
	case c.stage == api.Terminated:
		return proceeding{c.verdicts, api.Killed, now.Add(dying)}, unix.SIGKILL
	}
	return proceeding{verdicts: c.verdicts, stage: api.Stuck}, 0
}

// worst is the verdict that decides the process's fate.
func (c proceeding) worst() Verdict {
	return c.stamp(c.verdicts[max(0, slices.IndexFunc(c.verdicts, Verdict.Condemned))])
}

func (c proceeding) stamp(v Verdict) Verdict {
	if v.Stage = c.stage; c.stage == api.Warned || c.stage == api.Terminated {
		v.Due = c.due
	}
	return v
}

// Signal goes through a pidfd, so that it reaches no later process with the same number.
func (Kernel) Signal(id process.ID, signal unix.Signal) error {
	handle, err := id.Open()
	if err != nil {
		return err
	}
	defer handle.Close()
	if err := handle.Signal(signal); err != nil {
		return err
	}
	_ = handle.Signal(unix.SIGCONT) // a stopped process could not use its grace time
	return nil
}

// Stamp returns the verdicts with their stages, and with those of killed processes that are still there.
func (r *Reaper) Stamp(verdicts []Verdict) (stamped []Verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	doomed := r.carriedOver()
	for _, v := range verdicts {
		if _, listedBelow := doomed[v.ID]; !listedBelow {
			stamped = append(stamped, r.cases[v.ID].stamp(v))
		}
	}
	for _, c := range doomed {
		for _, v := range c.verdicts {
			stamped = append(stamped, c.stamp(v))
		}
	}
	slices.SortFunc(stamped, func(a, b Verdict) int { return cmp.Or(a.GPU-b.GPU, a.PID-b.PID) })
	return stamped
}

// Due reports whether a process waits for a stage whose time has come.
func (r *Reaper) Due(now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.cases {
		if (c.stage == api.Terminated || c.stage == api.Killed) && !now.Before(c.due) {
			return true
		}
	}
	return false
}
