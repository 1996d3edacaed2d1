// Package process names and holds processes so that none is mistaken for a later one with its number.
package process

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Handle holds a process by a pidfd.
type Handle struct {
	PID   int
	PIDFD *os.File
}

// Open holds whichever process has the number now.
func Open(pid int) (*Handle, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("opening process %d: %w", pid, err)
	}
	if err := unix.SetNonblock(fd, true); err != nil { // lets Wait do without a thread
		_ = unix.Close(fd)
		return nil, err
	}
	return &Handle{pid, os.NewFile(uintptr(fd), "pidfd")}, nil
}

// Close lets go of the process.
func (h *Handle) Close() { _ = h.PIDFD.Close() }

// Alive reports whether any thread of the process is left.
func (h *Handle) Alive() (alive bool) {
	raw, err := h.PIDFD.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { alive = !ended(fd) }) == nil && alive
}

// Wait returns when the process has ended.
func (h *Handle) Wait() {
	if raw, err := h.PIDFD.SyscallConn(); err == nil {
		_ = raw.Read(ended) // fails only once the file is closed
	}
}

func ended(pidfd uintptr) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	return ready > 0
}

// Signal sends a signal.
func (h *Handle) Signal(signal unix.Signal) (sendErr error) {
	raw, err := h.PIDFD.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { sendErr = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
	}
	return errors.Join(err, sendErr)
}

// ID names one process for good, so it can be stored.
type ID struct {
	Boot    string `json:"boot"`
	PID     int    `json:"pid"`
	Started uint64 `json:"started"` // in clock ticks since the boot
}

var thisBoot = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, the start time still tells processes apart
	return strings.TrimSpace(string(id))
})

// ErrEnded means that a process is no more.
var ErrEnded = errors.New("the process has ended")

// IDOf names the process that a stat file was read from.
func IDOf(pid int, stat procfs.ProcStat) ID { return ID{thisBoot(), pid, stat.Starttime} }

// ID names the process, unless it has ended.
func (h *Handle) ID() (ID, error) {
	stat, err := Stat(h.PID)
	if !h.Alive() {
		return ID{}, ErrEnded
	}
	return IDOf(h.PID, stat), err
}

// Open holds the process, or returns ErrEnded.
func (id ID) Open() (*Handle, error) {
	h, err := Open(id.PID)
	// The last two mean that the number is now a thread's.
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, ErrEnded
	}
	if err != nil {
		return nil, err
	}
	found, err := h.ID()
	if err == nil && found != id {
		err = ErrEnded
	}
	if err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// Ended is false where that cannot be told.
func (id ID) Ended() bool {
	h, err := id.Open()
	if err == nil {
		h.Close()
	}
	return errors.Is(err, ErrEnded)
}

// ExitingFlag is PF_EXITING, among the flags of a thread.
const ExitingFlag = 0x4

// Exiting reports whether the process is still there, with each of its threads on the way out.
func (id ID) Exiting() bool {
	threads, err := procfs.AllThreads(id.PID)
	for _, thread := range threads {
		if stat, err := thread.Stat(); err == nil && stat.Flags&ExitingFlag == 0 {
			return false
		}
	}
	return err == nil && !id.Ended()
}
