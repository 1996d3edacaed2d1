// Package caller is who made a request, by the kernel's word.
package caller

import (
	"fmt"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// Caller is the user and the process at the other end of a connection.
type Caller struct {
	UID api.UID
	PID int
}

// Open checks that the process is still the caller's. The bus reports the one that
// connected, which may have ended and left its connection to another.
func (c Caller) Open() (*process.Handle, error) {
	p, err := process.Open(c.PID)
	if err != nil {
		return nil, err
	}
	// Neither uid alone makes a process a user's. Root's real one can be another, as under atd.
	realUID, effectiveUID, err := process.UIDs(c.PID)
	if err != nil || effectiveUID != c.UID || c.UID != 0 && realUID != c.UID || !p.Alive() {
		p.Close()
		return nil, fmt.Errorf("process %d is not the caller's", c.PID)
	}
	return p, nil
}

// OpenParent holds the caller's parent, whose number the caller gives. A process never gets back a parent that it
// has lost, so if that number is its parent's after the opening, the handle is of no later process with the number.
func (c Caller) OpenParent(pid int) (*process.Handle, error) {
	child, err := c.Open()
	if err != nil {
		return nil, err
	}
	defer child.Close()
	parent, err := Caller{c.UID, pid}.Open()
	if err != nil {
		return nil, err
	}
	if stat, err := process.Stat(c.PID); err != nil || stat.PPID != pid || pid == 1 || !child.Alive() {
		parent.Close()
		return nil, fmt.Errorf("process %d is not the caller's parent", pid)
	}
	return parent, nil
}

// ID names the caller's process for good.
func (c Caller) ID() (process.ID, error) {
	p, err := c.Open()
	if err != nil {
		return process.ID{}, err
	}
	defer p.Close()
	return p.ID()
}
