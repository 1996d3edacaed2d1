package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

const (
	callTimeout     = 10 * time.Second
	maxCallsPerUser = 8 // at one time; root has no limit
	maxRequestSize  = 64 << 10
)

// audience is who may call a method. The bus policy says the same, but is the admin's to get wrong.
type audience bool

const (
	anyone   audience = false
	rootOnly audience = true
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

// overloadError means that nothing was done, and that the caller may try again.
type overloadError struct{ error }

// serveRequest is answer for a method that anyone may call with a document.
func serveRequest[In, Out any](s *service, sender dbus.Sender, request api.Document[In], work func(context.Context, caller, In) (Out, error)) (api.Document[Out], *dbus.Error) {
	return answer(s, sender, anyone, func(ctx context.Context, c caller) (none Out, _ error) {
		if len(request) > maxRequestSize {
			return none, fmt.Errorf("the request is over the limit of %d KiB", maxRequestSize>>10)
		}
		decoded, err := request.Decode()
		if err != nil {
			return none, err
		}
		return work(ctx, c, decoded)
	})
}

// answer is handle for a method that replies with a document.
func answer[T any](s *service, sender dbus.Sender, allowed audience, work func(context.Context, caller) (T, error)) (reply api.Document[T], busErr *dbus.Error) {
	busErr = s.handle(sender, allowed, func(ctx context.Context, c caller) error {
		value, err := work(ctx, c)
		reply = api.Encode(value)
		return err
	})
	return reply, busErr
}

// handle finds out who calls, and does the work if they may.
func (s *service) handle(sender dbus.Sender, allowed audience, work func(context.Context, caller) error) *dbus.Error {
	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	c, err := s.identify(ctx, sender)
	if err == nil && allowed == rootOnly && c.uid != 0 {
		return dbus.NewError(api.ErrorDenied, []any{"only root may call this method"})
	}
	if err == nil {
		defer s.count(c.uid, -1)
		if s.count(c.uid, +1) > maxCallsPerUser && c.uid != 0 {
			err = overloadError{fmt.Errorf("you have %d requests to sessiond under way, which is the limit; try again", maxCallsPerUser)}
		} else {
			err = work(ctx, c)
		}
	}
	if err == nil {
		return nil
	}
	name := api.ErrorFailed
	if errors.As(err, new(overloadError)) {
		name = api.ErrorOverload
	}
	return dbus.NewError(name, []any{strings.ToValidUTF8(err.Error(), "?")})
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

func (s *service) count(uid api.UID, change int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[uid] += change
	return s.calls[uid]
}
