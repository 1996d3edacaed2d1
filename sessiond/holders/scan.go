// Package holders finds the processes that have a GPU open, judges their right to it, and ends those that have none.
package holders

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

const (
	stall      = 100 * time.Millisecond // without progress, after which more workers start
	patience   = 20                     // stalls, after which the processes that are left count as unreadable
	maxWorkers = 512                    // each that hangs keeps a thread
)

// Scanner finds holders. The zero value is ready to use.
type Scanner struct {
	// Control, if it is set, is the node that serves all GPUs. See Process.ControlOnly.
	Control api.Device
	// UVM, if it is set, is nvidia-uvm's node. See Process.Computes. It may be changed between scans.
	UVM api.Device
	// Indirect, if it is set, finds the holders that have none of a GPU's own nodes open. It too may be changed.
	Indirect gpu.Indirect

	mu      sync.Mutex
	devices []api.Device
	last    map[int]*inspection
}

// Findings is the result of one scan.
type Findings struct {
	Holders    []Process // by pid
	Unreadable []int     // these are taken to hold what they were last seen with
}

// inspection is one look at one process. Only its worker writes to it, until it is done.
type inspection struct {
	pid     int
	cpuTime time.Duration // before the look; 0 where the kernel does not tell
	before  *Process      // what the last look found
	holder  atomic.Pointer[Process]
	err     error
	done    atomic.Bool
}

// Scan returns the processes that hold any of devices, by a descriptor or a mapping.
func (s *Scanner) Scan(devices []api.Device) (Findings, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pids, err := listPIDs()
	if err != nil || len(devices) == 0 {
		return Findings{}, err
	}
	sameDevices := slices.Equal(devices, s.devices)
	all := make(map[int]*inspection, len(pids))
	var due []*inspection
	for _, pid := range pids {
		last, cpuTime := s.last[pid], cpuTimeOf(pid)
		switch {
		case last != nil && !last.done.Load(): // another look would only hang beside the last
		case last != nil && sameDevices && last.err == nil && last.holder.Load() == nil &&
			cpuTime != 0 && cpuTime == last.cpuTime:
			// It held nothing, and has not run since.
		default:
			next := &inspection{pid: pid, cpuTime: cpuTime}
			if last != nil {
				next.before = last.holder.Load()
				next.holder.Store(next.before)
			}
			last, due = next, append(due, next)
		}
		all[pid] = last
	}
	s.last, s.devices = all, devices
	in := newInspector(devices, s.Control, s.UVM)
	in.indirect = s.Indirect
	inspectAll(due, in.inspect)

	var findings Findings
	for _, pid := range pids {
		if !all[pid].done.Load() || all[pid].err != nil {
			findings.Unreadable = append(findings.Unreadable, pid)
		}
		if holder := all[pid].holder.Load(); holder != nil {
			findings.Holders = append(findings.Holders, *holder)
		}
	}
	return findings, nil
}

// inspectAll returns even if some inspections hang. A process that waits for a dead file server,
// or for a stuck GPU, can keep its mappings locked for good.
func inspectAll(due []*inspection, inspect func(*inspection) error) {
	var taken, finished atomic.Int64
	total, allDone := int64(len(due)), make(chan struct{})
	work := func() {
		for n := taken.Add(1); n <= total; n = taken.Add(1) {
			i := due[n-1]
			if i.err = inspect(i); errors.Is(i.err, unix.ENOENT) || errors.Is(i.err, unix.ESRCH) { // it has ended
				i.err, i.cpuTime = nil, 0
				i.holder.Store(nil)
			}
			i.done.Store(true)
			if finished.Add(1) == total {
				close(allDone)
			}
		}
	}
	go work()
	ticks := time.NewTicker(stall)
	defer ticks.Stop()
	for workers, stalls, before := 1, 0, int64(0); total > 0 && stalls < patience; {
		select {
		case <-allDone:
			return
		case <-ticks.C:
		}
		if now := finished.Load(); now != before {
			stalls, before = 0, now
			continue
		}
		stalls++
		for range min(workers, maxWorkers-workers, int(total-taken.Load())) {
			workers++
			go work()
		}
	}
}

func listPIDs() (pids []int, err error) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer proc.Close()
	names, err := proc.Readdirnames(0)
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, nil
}

// cpuTimeOf is how long all of a process's threads have run, to the nanosecond. It takes one system call.
func cpuTimeOf(pid int) time.Duration {
	const schedulerClock = 2 // as clock_getcpuclockid(3) makes it
	var used unix.Timespec
	if unix.ClockGettime(int32(^pid<<3|schedulerClock), &used) != nil {
		return 0
	}
	return time.Duration(used.Nano())
}
