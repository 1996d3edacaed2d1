package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"
	"github.com/godbus/dbus/v5/introspect"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const (
	callTimeout     = 10 * time.Second
	maxCallsPerUser = 8 // at one time; root has no limit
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

// service is the daemon's D-Bus object. Each exported method is one of its interface.
type service struct {
	ctx    context.Context
	bus    *dbus.Conn
	daemon *daemon

	mu    sync.Mutex
	calls map[api.UID]int
}

func serve(ctx context.Context, bus *dbus.Conn, d *daemon) error {
	s := &service{ctx: ctx, bus: bus, daemon: d, calls: map[api.UID]int{}}
	description := introspect.NewIntrospectable(&introspect.Node{
		Interfaces: []introspect.Interface{{Name: api.Interface, Methods: introspect.Methods(s)}},
	})
	err := errors.Join(
		bus.Export(s, api.ObjectPath, api.Interface),
		bus.Export(description, api.ObjectPath, "org.freedesktop.DBus.Introspectable"))
	if err != nil {
		return err
	}
	reply, err := bus.RequestName(api.BusName, dbus.NameFlagDoNotQueue)
	if err == nil && reply != dbus.RequestNameReplyPrimaryOwner {
		err = errors.New("another process has it")
	}
	if err != nil {
		return fmt.Errorf("taking the bus name %s: %w", api.BusName, err)
	}
	return nil
}

func (s *service) PlaceLogin(sender dbus.Sender, request api.Document[api.Login]) (api.Document[api.Placement], *dbus.Error) {
	return answer(s, sender, rootOnly, func(_ context.Context, c caller) (api.Placement, error) {
		login, err := request.Decode()
		if err != nil {
			return api.Placement{}, err
		}
		ctx, cancel := context.WithTimeout(s.ctx, login.Deadline.Left())
		defer cancel()
		process, err := openCaller(c)
		if err != nil {
			return api.Placement{}, err
		}
		defer process.close()
		placement, err := s.daemon.placeLogin(ctx, login, process)
		if err != nil {
			err = fmt.Errorf("sessiond could not place it: %w", err)
		}
		return placement, err
	})
}

func (s *service) RecordLogin(sender dbus.Sender, request api.Document[api.Decision]) *dbus.Error {
	return s.handle(sender, rootOnly, func(context.Context, caller) error {
		decision, err := request.Decode()
		if err == nil {
			s.daemon.recordLogin(decision)
		}
		return err
	})
}

func (s *service) ReloadPolicy(sender dbus.Sender) (api.Document[api.Status], *dbus.Error) {
	return answer(s, sender, rootOnly, func(context.Context, caller) (api.Status, error) {
		err := s.daemon.reload(s.ctx)
		return s.daemon.status(), err
	})
}

func (s *service) GetPolicy(sender dbus.Sender) (text string, busErr *dbus.Error) {
	busErr = s.handle(sender, anyone, func(context.Context, caller) (err error) {
		v := s.daemon.view.Load()
		text, err = v.policy.TOML()
		if v.noPolicy {
			text = "# The policy file has an error. " + v.policyInForce() + "\n" + text
		}
		return err
	})
	return text, busErr
}

func (s *service) GetStatus(sender dbus.Sender) (api.Document[api.Status], *dbus.Error) {
	return answer(s, sender, anyone, func(context.Context, caller) (api.Status, error) { return s.daemon.status(), nil })
}

func (s *service) ListSessions(sender dbus.Sender) (api.Document[api.Sessions], *dbus.Error) {
	return answer(s, sender, anyone, func(ctx context.Context, _ caller) (api.Sessions, error) { return s.daemon.listSessions(ctx), nil })
}

func (s *service) ListJobs(sender dbus.Sender) (api.Document[api.Jobs], *dbus.Error) {
	return answer(s, sender, anyone, func(ctx context.Context, c caller) (api.Jobs, error) { return s.daemon.listJobs(ctx, c.uid) })
}

func (s *service) UseJob(sender dbus.Sender, choice api.Choice) *dbus.Error {
	return s.handle(sender, anyone, func(ctx context.Context, c caller) error { return s.daemon.useJob(ctx, c.uid, choice) })
}

func (s *service) Attach(sender dbus.Sender, job api.JobID) (api.Document[api.Placement], *dbus.Error) {
	return answer(s, sender, anyone, func(ctx context.Context, c caller) (api.Placement, error) {
		process, err := openCaller(c)
		if err != nil {
			return api.Placement{}, err
		}
		defer process.close()
		return s.daemon.attach(ctx, c.uid, process, job)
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
			err = fmt.Errorf("you have %d requests to sessiond under way, which is the limit; try again", maxCallsPerUser)
		} else {
			err = work(ctx, c)
		}
	}
	if err != nil {
		return dbus.NewError(api.ErrorFailed, []any{strings.ToValidUTF8(err.Error(), "?")})
	}
	return nil
}

// identify fails for a caller that has hung up, so a call that waited for a frozen daemon does nothing.
func (s *service) identify(ctx context.Context, sender dbus.Sender) (caller, error) {
	var credentials map[string]dbus.Variant
	err := s.bus.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.GetConnectionCredentials", 0, string(sender)).Store(&credentials)
	if err != nil {
		return caller{}, err
	}
	uid, hasUID := credentials["UnixUserID"].Value().(uint32)
	pid, hasPID := credentials["ProcessID"].Value().(uint32)
	if !hasUID || !hasPID {
		return caller{}, errors.New("the bus does not say who is calling")
	}
	return caller{api.UID(uid), int(pid)}, nil
}

func (s *service) count(uid api.UID, change int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[uid] += change
	return s.calls[uid]
}
