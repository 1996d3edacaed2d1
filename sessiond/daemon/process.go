package daemon

import (
	"fmt"
	"os"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// process is held by a pidfd, so that it is not mistaken for a later one with its number.
type process struct {
	pid   int
	pidfd *os.File
}

func openProcess(pid int) (*process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("opening process %d: %w", pid, err)
	}
	if err := unix.SetNonblock(fd, true); err != nil { // lets wait do without a thread
		_ = unix.Close(fd)
		return nil, err
	}
	return &process{pid, os.NewFile(uintptr(fd), "pidfd")}, nil
}

// openCaller checks that the process is still the caller's. The bus reports the one that
// connected, which may have ended and left its connection to another.
func openCaller(c caller) (*process, error) {
	p, err := openProcess(c.pid)
	if err != nil {
		return nil, err
	}
	var status procfs.ProcStatus
	proc, err := procfs.NewProc(c.pid)
	if err == nil {
		status, err = proc.NewStatus()
	}
	// Neither uid alone makes a process a user's. Root's real one can be another, as under atd.
	realUID, effectiveUID := api.UID(status.UIDs[0]), api.UID(status.UIDs[1])
	if err != nil || effectiveUID != c.uid || c.uid != 0 && realUID != c.uid || !p.alive() {
		p.close()
		return nil, fmt.Errorf("process %d is not the caller's", c.pid)
	}
	return p, nil
}

func (p *process) close() { _ = p.pidfd.Close() }

func (p *process) alive() (alive bool) {
	raw, err := p.pidfd.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { alive = !ended(fd) }) == nil && alive
}

// wait returns when the process has ended.
func (p *process) wait() {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		_ = raw.Read(ended) // fails only once the file is closed
	}
}

func ended(pidfd uintptr) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	return ready > 0
}

func (p *process) signal(signal unix.Signal) {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), signal, nil, 0) }) // it may have ended
	}
}
