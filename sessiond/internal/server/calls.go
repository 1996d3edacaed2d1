package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/caller"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
)

const (
	callTimeout    = 10 * time.Second
	maxRequestSize = 64 << 10
)

// access is who may call a method, and how often. The bus policy says who too, but is the admin's to get wrong.
type access struct{ rootOnly, metered bool }

var (
	rootOnly = access{rootOnly: true}
	anyone   = access{metered: true}
	// waiters is anyone, at any rate: these calls cost little, and each waiter in the queue makes them.
	waiters = access{}
)

// serveRequest is answer for a method that anyone may call with a document.
func serveRequest[In, Out any](
	s *service, sender dbus.Sender, request api.Document[In],
	work func(context.Context, caller.Caller, In) (Out, error),
) (api.Document[Out], *dbus.Error) {
	return answer(s, sender, anyone, func(ctx context.Context, c caller.Caller) (none Out, _ error) {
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
func answer[T any](
	s *service, sender dbus.Sender, allowed access, work func(context.Context, caller.Caller) (T, error),
) (reply api.Document[T], busErr *dbus.Error) {
	busErr = s.handle(sender, allowed, func(ctx context.Context, c caller.Caller) error {
		value, err := work(ctx, c)
		reply = api.Encode(value)
		return err
	})
	return reply, busErr
}

// handle finds out who calls, and does the work if they may.
func (s *service) handle(
	sender dbus.Sender, allowed access, work func(context.Context, caller.Caller) error,
) *dbus.Error {
	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	c, known := s.placed.take(sender)
	var err error
	if !known {
		c, err = s.identify(ctx, sender)
	}
	if err == nil && allowed.rootOnly && c.UID != 0 {
		return dbus.NewError(api.ErrorDenied, []any{"only root may call this method"})
	}
	var done func()
	if err == nil {
		done, err = s.quotas.admit(c.UID, allowed.metered)
	}
	if err == nil {
		defer done()
		err = work(ctx, c)
	}
	if err == nil {
		return nil
	}
	name := api.ErrorFailed
	if errors.As(err, new(overloadError)) || errors.Is(err, engine.ErrBusy) {
		name = api.ErrorOverload
	}
	return dbus.NewError(name, []any{strings.ToValidUTF8(err.Error(), "?")})
}

// identify fails for a caller that has hung up, so a call that waited for a frozen daemon does nothing.
func identify(ctx context.Context, bus *dbus.Conn, sender dbus.Sender) (caller.Caller, error) {
	name := string(sender)
	// Not GetConnectionCredentials: dbus-broker answers that with a pidfd, and drops a connection that takes no
	// descriptors.
	user := bus.BusObject().GoWithContext(ctx, "org.freedesktop.DBus.GetConnectionUnixUser", 0, nil, name)
	var uid, pid uint32
	process := bus.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.GetConnectionUnixProcessID", 0, name)
	if err := cmp.Or(process.Store(&pid), (<-user.Done).Store(&uid)); err != nil {
		return caller.Caller{}, err
	}
	return caller.Caller{UID: api.UID(uid), PID: int(pid)}, nil
}
