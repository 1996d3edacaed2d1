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
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/selinux"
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
	if !systemIsRunning() {
		return errors.Join(unlinkFront(), liftImage(ctx))
	}
	manager, err := connect(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	return errors.Join(liftFront(ctx, manager, out), lift(ctx, manager, out))
}

// restoreStacks looks at every service, since the admin may have added the module to others.
// The job checks come back before the module goes, so that no login meets neither.
func restoreStacks(out io.Writer) (err error) {
	var paths []string
	account, _ := pamconf.Read(os.DirFS("/"), "sshd", pamconf.Account) // a broken stack must not stop this
	for _, line := range account.Lines() {
		if line.File != stackFile("sshd") {
			paths = append(paths, line.File)
		}
	}
	all, _ := filepath.Glob(pamconf.Dir + "/*") // fails only for a bad pattern
	for _, path := range append(paths, all...) {
		if failure := restore(path, out); !errors.Is(failure, fs.ErrNotExist) && !errors.Is(failure, syscall.EISDIR) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func restore(path string, out io.Writer) error {
	text, err := os.ReadFile(path)
	restored, onlyACopy := withoutCopyMark(withoutModule(string(text)))
	if err != nil || restored == string(text) {
		return err
	}
	if onlyACopy {
		err = os.Remove(path)
	} else {
		err = durable.Replace(path, []byte(restored), 0o644)
	}
	if err == nil {
		fmt.Fprintf(out, "Restored %s.\n", path)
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
	return selinux.Remove(ctx)
}
