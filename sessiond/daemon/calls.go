package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const (
	callTimeout    = 10 * time.Second
	maxRequestSize = 64 << 10
)

// audience is who may call a method. The bus policy says the same, but is the admin's to get wrong.
type audience int

const (
	rootOnly audience = iota
	anyone
	// waiters is anyone, at any rate: these calls cost little, and each waiter in the queue makes them.
	waiters
)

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
	var done func()
	if err == nil {
		done, err = s.quotas.admit(c.uid, allowed != waiters)
	}
	if err == nil {
		defer done()
		err = work(ctx, c)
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
