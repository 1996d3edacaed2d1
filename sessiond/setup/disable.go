package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
)

// Disable undoes Enable, for running processes too. It needs no daemon, and keeps the policy and the bookings.
func Disable(ctx context.Context, out io.Writer) error {
	if err := requireRoot("disable"); err != nil {
		return err
	}
	// First, so that logins are freed even where systemd cannot be reached.
	if err := restoreStacks(out); err != nil {
		return err
	}
	if _, err := os.Stat("/run/systemd/system"); err != nil { // as in an image or a rescue system
		_ = os.Remove("/etc/systemd/system/multi-user.target.wants/" + unit) // it may not be enabled
		return gate.RemoveFloor()
	}
	manager, err := connect(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	return lift(ctx, manager, out)
}

// restoreStacks looks at every service, since the admin may have added the module to others.
func restoreStacks(out io.Writer) (err error) {
	paths, _ := filepath.Glob(pamconf.Dir + "/*") // fails only for a bad pattern
	for _, path := range paths {
		text, readErr := os.ReadFile(path)
		if restored := withoutModule(string(text)); readErr == nil && restored != string(text) {
			if readErr = durable.Replace(path, []byte(restored), 0o644); readErr == nil {
				fmt.Fprintf(out, "Restored %s.\n", path)
			}
		}
		if !errors.Is(readErr, fs.ErrNotExist) && !errors.Is(readErr, syscall.EISDIR) {
			err = errors.Join(err, readErr)
		}
	}
	return err
}

// lift must come after the module is out of the stacks.
func lift(ctx context.Context, manager *gate.Systemd, out io.Writer) error {
	err := gate.RunJob(ctx, func(done chan<- string) (int, error) { return manager.StopUnitContext(ctx, unit, "replace", done) })
	if err == nil {
		_, err = manager.DisableUnitFilesContext(ctx, []string{unit}, false)
	}
	if busErr, _ := errors.AsType[dbus.Error](err); err != nil && busErr.Name != "org.freedesktop.systemd1.NoSuchUnit" {
		return fmt.Errorf("stopping %s: %w", unit, err)
	}
	if err := gate.New(manager).Lift(ctx, gpu.Find()); err != nil {
		return err
	}
	fmt.Fprintf(out, "Stopped %s and lifted the floor. The GPUs are open to all.\n", unit)
	return nil
}
