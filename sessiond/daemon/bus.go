package daemon

import (
	"context"
	"errors"
	"fmt"

	"github.com/godbus/dbus/v5"
	"github.com/godbus/dbus/v5/introspect"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// service is the daemon's D-Bus object. Each exported method is one of its interface.
type service struct {
	ctx    context.Context
	bus    *dbus.Conn
	daemon *daemon
	quotas quotas
}

func serve(ctx context.Context, bus *dbus.Conn, d *daemon) error {
	s := &service{ctx: ctx, bus: bus, daemon: d}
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
		process, err := c.open()
		if err != nil {
			return api.Placement{}, err
		}
		defer process.Close()
		placement, err := s.daemon.placeLogin(ctx, login, process)
		if err != nil {
			return placement, fmt.Errorf("sessiond could not place it: %w", err)
		}
		return placement, nil
	})
}

func (s *service) RecordLogin(sender dbus.Sender, request api.Document[api.Decision]) *dbus.Error {
	return s.handle(sender, rootOnly, func(_ context.Context, c caller) error {
		decision, err := request.Decode()
		if err == nil {
			s.daemon.recordLogin(decision, c.pid)
		}
		return err
	})
}

func (s *service) ReloadPolicy(sender dbus.Sender) (api.Document[api.Status], *dbus.Error) {
	return answer(s, sender, rootOnly, func(context.Context, caller) (api.Status, error) {
		err := s.daemon.reload(s.ctx)
		return s.daemon.briefStatus(s.daemon.view.Load()), err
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
	return answer(s, sender, anyone, func(ctx context.Context, _ caller) (api.Status, error) { return s.daemon.status(ctx), nil })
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
		process, err := c.open()
		if err != nil {
			return api.Placement{}, err
		}
		defer process.Close()
		return s.daemon.attach(ctx, c.uid, process, job)
	})
}

func (s *service) Book(sender dbus.Sender, request api.Document[api.BookRequest]) (api.Document[api.Receipt], *dbus.Error) {
	return serveRequest(s, sender, request, s.daemon.book)
}

func (s *service) Extend(sender dbus.Sender, request api.Document[api.ExtendRequest]) (api.Document[api.Receipt], *dbus.Error) {
	return serveRequest(s, sender, request, s.daemon.extend)
}

func (s *service) Release(sender dbus.Sender, request api.Document[api.ReleaseRequest]) (api.Document[api.Receipt], *dbus.Error) {
	return serveRequest(s, sender, request, s.daemon.release)
}

func (s *service) GetBooking(sender dbus.Sender, id api.BookingID) (api.Document[api.Receipt], *dbus.Error) {
	return answer(s, sender, waiters, func(context.Context, caller) (api.Receipt, error) { return s.daemon.getBooking(id) })
}

func (s *service) EnterBooking(sender dbus.Sender, id api.BookingID) *dbus.Error {
	return s.handle(sender, waiters, func(ctx context.Context, c caller) error { return s.daemon.enterBooking(ctx, c, id) })
}

func (s *service) ListBookings(sender dbus.Sender) (api.Document[api.Bookings], *dbus.Error) {
	return answer(s, sender, anyone, func(context.Context, caller) (api.Bookings, error) { return s.daemon.listBookings() })
}

func (s *service) Explain(sender dbus.Sender, request api.Document[api.Question]) (api.Document[api.Explanation], *dbus.Error) {
	return serveRequest(s, sender, request, s.daemon.explain)
}

func (s *service) Reap(sender dbus.Sender, dryRun bool) (api.Document[api.Pass], *dbus.Error) {
	return answer(s, sender, rootOnly, func(ctx context.Context, _ caller) (api.Pass, error) { return s.daemon.reap(ctx, dryRun) })
}

func (s *service) GetMetrics(sender dbus.Sender) (api.Document[api.Metrics], *dbus.Error) {
	return answer(s, sender, anyone, func(ctx context.Context, _ caller) (api.Metrics, error) { return s.daemon.metrics(ctx), nil })
}
