package daemon

import (
	"cmp"
	"context"
	"fmt"

	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// caller is who the bus says sent a call.
type caller struct {
	uid api.UID
	pid int
}

// open checks that the process is still the caller's. The bus reports the one that
// connected, which may have ended and left its connection to another.
func (c caller) open() (*process.Handle, error) {
	p, err := process.Open(c.pid)
	if err != nil {
		return nil, err
	}
	// Neither uid alone makes a process a user's. Root's real one can be another, as under atd.
	realUID, effectiveUID, err := process.UIDs(c.pid)
	if err != nil || effectiveUID != c.uid || c.uid != 0 && realUID != c.uid || !p.Alive() {
		p.Close()
		return nil, fmt.Errorf("process %d is not the caller's", c.pid)
	}
	return p, nil
}

func (c caller) id() (process.ID, error) {
	p, err := c.open()
	if err != nil {
		return process.ID{}, err
	}
	defer p.Close()
	return p.ID()
}

// identify fails for a caller that has hung up, so a call that waited for a frozen daemon does nothing.
func (s *service) identify(ctx context.Context, sender dbus.Sender) (caller, error) {
	// Not GetConnectionCredentials: dbus-broker answers that with a pidfd, and drops a connection that takes no descriptors.
	user := s.bus.BusObject().GoWithContext(ctx, "org.freedesktop.DBus.GetConnectionUnixUser", 0, nil, string(sender))
	var uid, pid uint32
	err := s.bus.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.GetConnectionUnixProcessID", 0, string(sender)).Store(&pid)
	if err := cmp.Or(err, (<-user.Done).Store(&uid)); err != nil {
		return caller{}, err
	}
	return caller{api.UID(uid), int(pid)}, nil
}
