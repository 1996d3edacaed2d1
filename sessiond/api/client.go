// Package api is the daemon's D-Bus contract, and its client. It also holds what
// the PAM module and the daemon share on disk: the fallback file and the probe nodes.
//
// Structured arguments and replies are JSON documents, so that they can gain
// fields without a new method.
package api

import (
	"context"
	"errors"
	"fmt"

	"github.com/godbus/dbus/v5"
)

// Where the daemon is found.
const (
	BusName                    = "io.gpusessiond.Manager1"
	Interface                  = BusName
	ObjectPath dbus.ObjectPath = "/io/gpusessiond/Manager1"
)

// The daemon's D-Bus errors.
const (
	ErrorDenied   = "org.freedesktop.DBus.Error.AccessDenied"   // only root may make the request
	ErrorOverload = "org.freedesktop.DBus.Error.LimitsExceeded" // nothing was done; try again
	ErrorFailed   = "io.gpusessiond.Error.Failed"
)

// ErrOverload means that the daemon has too many requests under way, and did nothing about this one.
var ErrOverload = errors.New("too many requests")

// ErrNotRunning means that no daemon took the call, or that it died before it answered.
var ErrNotRunning = errors.New("sessiond is not running")

// ErrNoAnswer means that the daemon or the bus did not answer in time.
var ErrNoAnswer = errors.New("sessiond did not answer in time")

// Client is a connection to the daemon. Close it soon: the bus limits each user's connections.
type Client struct {
	conn *dbus.Conn
}

// Dial connects to the system bus. The connection ends with ctx.
func Dial(ctx context.Context) (*Client, error) {
	conn, err := ConnectBus(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return nil, ErrNoAnswer
		}
		return nil, fmt.Errorf("%w: cannot reach the system bus: %w", ErrNotRunning, err)
	}
	return &Client{conn}, nil
}

// Close ends the connection.
func (c *Client) Close() { _ = c.conn.Close() }

// PlaceLogin places the calling process, which must be root's.
func (c *Client) PlaceLogin(ctx context.Context, login Login) (Placement, error) {
	return result[Placement](ctx, c.call(ctx, "PlaceLogin", Encode(login)))
}

// PlaceParent is PlaceLogin for the parent of the calling process, which login.PID must name.
func (c *Client) PlaceParent(ctx context.Context, login Login) (Placement, error) {
	call := c.call(ctx, "PlaceParent", Encode(login))
	if busErr, _ := errors.AsType[dbus.Error](call.Err); busErr.Name == "org.freedesktop.DBus.Error.UnknownMethod" {
		return Placement{}, fmt.Errorf("%w in the version that is installed, and must be restarted", ErrNotRunning)
	}
	return result[Placement](ctx, call)
}

// RecordLogin tells the daemon how a login ended up. Only root may call it.
func (c *Client) RecordLogin(ctx context.Context, decision Decision) error {
	return explain(ctx, c.call(ctx, "RecordLogin", Encode(decision)).Err)
}

// PostLogin is RecordLogin without waiting for the daemon, which must have placed the login over this connection.
func (c *Client) PostLogin(ctx context.Context, decision Decision) error {
	return explain(ctx, c.conn.Object(BusName, ObjectPath).CallWithContext(ctx, Interface+".RecordLogin",
		dbus.FlagNoAutoStart|dbus.FlagNoReplyExpected, Encode(decision)).Err)
}

// Attach moves the calling process into one of its user's jobs. With job 0, the daemon picks.
func (c *Client) Attach(ctx context.Context, job JobID) (Placement, error) {
	return result[Placement](ctx, c.call(ctx, "Attach", job))
}

// UseJob sets which job the caller's next logins join.
func (c *Client) UseJob(ctx context.Context, choice Choice) error {
	return explain(ctx, c.call(ctx, "UseJob", choice).Err)
}

// ListJobs returns the caller's jobs on this node. Root gets everyone's.
func (c *Client) ListJobs(ctx context.Context) (Jobs, error) {
	return result[Jobs](ctx, c.call(ctx, "ListJobs"))
}

// ListSessions returns the open logins.
func (c *Client) ListSessions(ctx context.Context) (Sessions, error) {
	return result[Sessions](ctx, c.call(ctx, "ListSessions"))
}

// GetStatus returns the GPUs and the daemon's health.
func (c *Client) GetStatus(ctx context.Context) (Status, error) {
	return result[Status](ctx, c.call(ctx, "GetStatus"))
}

// GetPolicy returns the policy in force, as TOML.
func (c *Client) GetPolicy(ctx context.Context) (string, error) {
	var text string
	err := c.call(ctx, "GetPolicy").Store(&text)
	return text, explain(ctx, err)
}

// ReloadPolicy puts the policy file in force, for open logins too. Only root may call it.
func (c *Client) ReloadPolicy(ctx context.Context) (Status, error) {
	return result[Status](ctx, c.call(ctx, "ReloadPolicy"))
}

// Book books GPUs, queues for them, or says why they are busy.
func (c *Client) Book(ctx context.Context, request BookRequest) (Receipt, error) {
	if err := c.checkUnderstood(ctx, request.Needs); err != nil {
		return Receipt{}, err
	}
	return result[Receipt](ctx, c.call(ctx, "Book", Encode(request)))
}

// Extend moves a booking's end, or says why it cannot move.
func (c *Client) Extend(ctx context.Context, request ExtendRequest) (Receipt, error) {
	return result[Receipt](ctx, c.call(ctx, "Extend", Encode(request)))
}

// Release gives back a booking, or some of its GPUs.
func (c *Client) Release(ctx context.Context, request ReleaseRequest) (Receipt, error) {
	return result[Receipt](ctx, c.call(ctx, "Release", Encode(request)))
}

// GetBooking says how a booking stands.
func (c *Client) GetBooking(ctx context.Context, id BookingID) (Receipt, error) {
	return result[Receipt](ctx, c.call(ctx, "GetBooking", id))
}

// EnterBooking leaves the calling process with the GPUs of a run that it has booked, and no others.
func (c *Client) EnterBooking(ctx context.Context, id BookingID) error {
	return explain(ctx, c.call(ctx, "EnterBooking", id).Err)
}

// ListBookings returns everyone's bookings that have not ended.
func (c *Client) ListBookings(ctx context.Context) (Bookings, error) {
	return result[Bookings](ctx, c.call(ctx, "ListBookings"))
}

// Explain says which GPUs a process may open, and why. Only root may ask about other users.
func (c *Client) Explain(ctx context.Context, question Question) (Explanation, error) {
	return result[Explanation](ctx, c.call(ctx, "Explain", Encode(question)))
}

// Reap makes one pass over the GPUs' holders. Only root may call it.
func (c *Client) Reap(ctx context.Context, dryRun bool) (Pass, error) {
	return result[Pass](ctx, c.call(ctx, "Reap", dryRun))
}

// GetMetrics returns the daemon's counts.
func (c *Client) GetMetrics(ctx context.Context) (Metrics, error) {
	return result[Metrics](ctx, c.call(ctx, "GetMetrics"))
}

func (c *Client) call(ctx context.Context, method string, args ...any) *dbus.Call {
	return c.conn.Object(BusName, ObjectPath).CallWithContext(ctx, Interface+"."+method, dbus.FlagNoAutoStart, args...)
}

func result[T any](ctx context.Context, call *dbus.Call) (value T, err error) {
	var reply Document[T]
	if err := call.Store(&reply); err != nil {
		return value, explain(ctx, err)
	}
	return reply.Decode()
}

// explain turns the bus's errors into ones that a person can act on.
func explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ErrNoAnswer
	}
	busErr, _ := errors.AsType[dbus.Error](err)
	switch busErr.Name {
	case "org.freedesktop.DBus.Error.ServiceUnknown", "org.freedesktop.DBus.Error.NameHasNoOwner",
		"org.freedesktop.DBus.Error.NoReply":
		return ErrNotRunning
	case ErrorOverload:
		return fmt.Errorf("%w: %w", ErrOverload, err)
	case ErrorDenied:
		return errors.New("only root may do this; use sudo")
	}
	return err
}
