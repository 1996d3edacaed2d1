package gate

import (
	"cmp"
	"context"
	"fmt"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// Systemd is a connection to the manager.
type Systemd struct {
	*systemd.Conn
	rules *dbus.Conn // all go by one connection, so that systemd takes them in order
}

// ConnectSystemd connects over the system bus. The connection outlasts ctx, for the sake of cleaning up.
func ConnectSystemd(ctx context.Context) (_ *Systemd, err error) {
	var s Systemd
	s.Conn, err = systemd.NewConnection(func() (*dbus.Conn, error) {
		conn, err := api.ConnectBus(context.WithoutCancel(ctx))
		s.rules = cmp.Or(s.rules, conn)
		return conn, err
	})
	return &s, err
}

// RunJob queues a job in systemd and waits for it: the call itself returns before the job has run.
func RunJob(ctx context.Context, queue func(done chan<- string) (int, error)) error {
	done := make(chan string, 1)
	if _, err := queue(done); err != nil {
		return err
	}
	select {
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("systemd's job ended as %q", result)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sendDeviceAllow replaces a unit's list until the next boot. go-systemd's own call always waits for the reply.
func (s *Systemd) sendDeviceAllow(ctx context.Context, unit string, devices []string, flags dbus.Flags) error {
	// Entries append; the empty list in the same call drops the old ones without a gap.
	call := s.rules.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1").CallWithContext(ctx,
		"org.freedesktop.systemd1.Manager.SetUnitProperties", flags, unit, true,
		[]systemd.Property{deviceAllow(nil), deviceAllow(devices)})
	if call.Err != nil {
		return fmt.Errorf("setting DeviceAllow on %s: %w", unit, call.Err)
	}
	return nil
}

func deviceAllow(devices []string) systemd.Property {
	type entry struct{ Device, Access string }
	entries := []entry{}
	for _, device := range devices {
		entries = append(entries, entry{device, "rwm"})
	}
	return systemd.Property{Name: "DeviceAllow", Value: dbus.MakeVariant(entries)}
}
