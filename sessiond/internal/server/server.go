// Package server puts the daemon on the bus. It decides who may call each method and how often, and nothing else.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/godbus/dbus/v5"
	"github.com/godbus/dbus/v5/introspect"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/caller"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/logins"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/report"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/requests"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// Services do the work of the methods.
type Services struct {
	Engine   *engine.Engine
	Logins   *logins.Service
	Requests *requests.Service
	Reports  *report.Service
	Reload   func(context.Context) error
}

// service is the daemon's D-Bus object. Each exported method is one of its interface.
type service struct {
	Services
	ctx      context.Context
	identify func(context.Context, dbus.Sender) (caller.Caller, error)
	quotas   quotas
	placed   placedCallers
}

// Serve takes the bus name, and answers calls until ctx ends.
func Serve(ctx context.Context, bus *dbus.Conn, services Services) error {
	s := &service{Services: services, ctx: ctx}
	s.identify = func(ctx context.Context, sender dbus.Sender) (caller.Caller, error) {
		return identify(ctx, bus, sender)
	}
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

func (s *service) PlaceLogin(
	sender dbus.Sender, request api.Document[api.Login],
) (api.Document[api.Placement], *dbus.Error) {
	return s.place(sender, request, func(c caller.Caller, _ int) (*process.Handle, error) { return c.Open() })
}

func (s *service) PlaceParent(
	sender dbus.Sender, request api.Document[api.Login],
) (api.Document[api.Placement], *dbus.Error) {
	return s.place(sender, request, caller.Caller.OpenParent)
}

func (s *service) place(
	sender dbus.Sender, request api.Document[api.Login], open func(c caller.Caller, pid int) (*process.Handle, error),
) (api.Document[api.Placement], *dbus.Error) {
	return answer(s, sender, rootOnly, func(_ context.Context, c caller.Caller) (api.Placement, error) {
		login, err := request.Decode()
		if err != nil {
			return api.Placement{}, err
		}
		ctx, cancel := context.WithTimeout(s.ctx, login.Deadline.Left())
		defer cancel()
		process, err := open(c, login.PID)
		if err != nil {
			return api.Placement{}, err
		}
		defer process.Close()
		placement, err := s.Logins.Place(ctx, login, process)
		if err != nil {
			return placement, fmt.Errorf("sessiond could not set which GPUs this login gets: %w", err)
		}
		s.placed.add(sender, c)
		return placement, nil
	})
}

func (s *service) RecordLogin(sender dbus.Sender, request api.Document[api.Decision]) *dbus.Error {
	return s.handle(sender, rootOnly, func(ctx context.Context, c caller.Caller) error {
		decision, err := request.Decode()
		if err == nil {
			s.Logins.Record(ctx, decision, cmp.Or(decision.Login.PID, c.PID))
		}
		return err
	})
}

func (s *service) ReloadPolicy(sender dbus.Sender) (api.Document[api.Status], *dbus.Error) {
	return answer(s, sender, rootOnly, func(context.Context, caller.Caller) (api.Status, error) {
		err := s.Reload(s.ctx)
		return s.Reports.Brief(s.Engine.Snapshot()), err
	})
}

func (s *service) GetPolicy(sender dbus.Sender) (text string, busErr *dbus.Error) {
	busErr = s.handle(sender, anyone, func(context.Context, caller.Caller) (err error) {
		v := s.Engine.Snapshot()
		text, err = v.Policy.TOML()
		text = withoutLaterDefaults(text)
		if v.NoPolicy {
			text = "# The policy file has an error. " + v.AfterBadPolicy() + "\n" + text
		}
		return err
	})
	return text, busErr
}

func (s *service) GetStatus(sender dbus.Sender) (api.Document[api.Status], *dbus.Error) {
	return answer(s, sender, anyone, func(ctx context.Context, _ caller.Caller) (api.Status, error) {
		return s.Reports.Status(ctx), nil
	})
}

func (s *service) ListSessions(sender dbus.Sender) (api.Document[api.Sessions], *dbus.Error) {
	return answer(s, sender, anyone, func(context.Context, caller.Caller) (api.Sessions, error) {
		return s.Reports.Sessions(), nil
	})
}

func (s *service) ListJobs(sender dbus.Sender) (api.Document[api.Jobs], *dbus.Error) {
	return answer(s, sender, anyone, func(ctx context.Context, c caller.Caller) (api.Jobs, error) {
		return s.Logins.ListJobs(ctx, c.UID)
	})
}

func (s *service) UseJob(sender dbus.Sender, choice api.Choice) *dbus.Error {
	return s.handle(sender, anyone, func(ctx context.Context, c caller.Caller) error {
		return s.Logins.UseJob(ctx, c.UID, choice)
	})
}

func (s *service) Attach(sender dbus.Sender, job api.JobID) (api.Document[api.Placement], *dbus.Error) {
	return answer(s, sender, anyone, func(ctx context.Context, c caller.Caller) (api.Placement, error) {
		process, err := c.Open()
		if err != nil {
			return api.Placement{}, err
		}
		defer process.Close()
		return s.Logins.Attach(ctx, c.UID, process, job)
	})
}

func (s *service) Book(
	sender dbus.Sender, request api.Document[api.BookRequest],
) (api.Document[api.Receipt], *dbus.Error) {
	return serveRequest(s, sender, request, s.Requests.Book)
}

func (s *service) Extend(
	sender dbus.Sender, request api.Document[api.ExtendRequest],
) (api.Document[api.Receipt], *dbus.Error) {
	return serveRequest(s, sender, request, s.Requests.Extend)
}

func (s *service) Release(
	sender dbus.Sender, request api.Document[api.ReleaseRequest],
) (api.Document[api.Receipt], *dbus.Error) {
	return serveRequest(s, sender, request, s.Requests.Release)
}

func (s *service) Submit(
	sender dbus.Sender, request api.Document[api.SubmitRequest],
) (api.Document[api.Receipt], *dbus.Error) {
	return serveRequest(s, sender, request, s.Requests.Submit)
}

func (s *service) Share(
	sender dbus.Sender, request api.Document[api.ShareRequest],
) (api.Document[api.Receipt], *dbus.Error) {
	return serveRequest(s, sender, request, s.Requests.Share)
}

func (s *service) GetBooking(sender dbus.Sender, id api.BookingID) (api.Document[api.Receipt], *dbus.Error) {
	return answer(s, sender, waiters, func(context.Context, caller.Caller) (api.Receipt, error) {
		return s.Requests.Get(id)
	})
}

func (s *service) EnterBooking(sender dbus.Sender, id api.BookingID) *dbus.Error {
	return s.handle(sender, waiters, func(ctx context.Context, c caller.Caller) error {
		return s.Requests.Enter(ctx, c, id)
	})
}

func (s *service) ListBookings(sender dbus.Sender) (api.Document[api.Bookings], *dbus.Error) {
	return answer(s, sender, anyone, func(context.Context, caller.Caller) (api.Bookings, error) {
		return s.Requests.List()
	})
}

func (s *service) Explain(
	sender dbus.Sender, request api.Document[api.Question],
) (api.Document[api.Explanation], *dbus.Error) {
	return serveRequest(s, sender, request, s.Reports.Explain)
}

func (s *service) Reap(sender dbus.Sender, dryRun bool) (api.Document[api.Pass], *dbus.Error) {
	return answer(s, sender, rootOnly, func(ctx context.Context, _ caller.Caller) (api.Pass, error) {
		events, err := s.Engine.Reap(ctx, dryRun)
		return report.Pass(s.Engine.Snapshot(), events, dryRun), err
	})
}

func (s *service) GetMetrics(sender dbus.Sender) (api.Document[api.Metrics], *dbus.Error) {
	return answer(s, sender, anyone, func(ctx context.Context, _ caller.Caller) (api.Metrics, error) {
		return s.Reports.Metrics(ctx), nil
	})
}
