package host

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// Clock is an engine.Clock.
type Clock struct{}

// Now reads CLOCK_REALTIME and CLOCK_BOOTTIME.
func (Clock) Now() (time.Time, time.Duration) {
	var sinceBoot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &sinceBoot) // cannot fail for this clock
	return time.Now(), time.Duration(sinceBoot.Nano())
}

// Processes keeps a pidfd for each process that it is asked about, until that ends.
// The calendar asks about each waiter at each step, and this makes that one system call.
type Processes struct {
	holders.Kernel
	// Ends gets a signal, if it has room, when one of them has ended.
	Ends chan<- struct{}

	mu      sync.Mutex
	handles map[process.ID]*process.Handle
}

// Ended is false where that cannot be told.
func (p *Processes) Ended(id process.ID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if handle := p.handles[id]; handle != nil {
		return !handle.Alive()
	}
	handle, err := id.Open()
	if err != nil {
		return errors.Is(err, process.ErrEnded)
	}
	if p.handles == nil {
		p.handles = map[process.ID]*process.Handle{}
	}
	p.handles[id] = handle
	go p.await(id, handle)
	return false
}

func (p *Processes) await(id process.ID, handle *process.Handle) {
	handle.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.handles, id)
	handle.Close()
	nudge(p.Ends)
}

// nudge signals on a channel with room for one, unless a signal is waiting there.
func nudge(signals chan<- struct{}) {
	select {
	case signals <- struct{}{}:
	default:
	}
}
