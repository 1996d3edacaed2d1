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

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/front"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/selinux"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
)

// Disable undoes Enable, for running processes too. It needs no daemon, and keeps the policy and the bookings.
func Disable(ctx context.Context, out io.Writer) error {
	_, err := DisableAndReport(ctx, out)
	return err
}

// DisableAndReport is Disable, and returns what it changed.
func DisableAndReport(ctx context.Context, out io.Writer) (Report, error) {
	report := newReport()
	err := disable(ctx, report, out)
	if err == nil && !report.Changed {
		fmt.Fprintln(out, "There is nothing to change: gpu-sessiond is not enabled.")
	}
	return *report, err
}

// disable takes every step even where there seems no need, so that it completes one that was cut short.
func disable(ctx context.Context, report *Report, out io.Writer) error {
	if err := requireRoot("disable"); err != nil {
		return err
	}
	// First, so that logins are freed even where systemd cannot be reached.
	if err := restoreStacks(report, out); err != nil {
		return err
	}
	if !systemIsRunning() {
		report.addIf(front.Enabled(), ActionDisable, front.SocketUnit)
		report.addBootFiles(ctx)
		return errors.Join(unlinkFront(), liftImage(ctx))
	}
	manager, err := connect(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	report.addIf(frontIsOn(), ActionStop, front.SocketUnit)
	return errors.Join(liftFront(ctx, manager, out), lift(ctx, manager, report, out))
}

// addBootFiles notes what of planBoot's is there to remove.
func (r *Report) addBootFiles(ctx context.Context) {
	r.addIf(startsAtBoot(ctx), ActionDisable, unit)
	r.addIf(gate.FloorIsLaid() || len(gate.ConfinedUnits()) > 0, ActionRemove, api.FloorFile)
}

// restoreStacks looks at every service, since the admin may have added the module to others.
// The job checks come back before the module goes, so that no login meets neither.
func restoreStacks(report *Report, out io.Writer) (err error) {
	var paths []string
	account, _ := pamconf.Read(os.DirFS("/"), "sshd", pamconf.Account) // a broken stack must not stop this
	for _, line := range account.Lines() {
		if line.File != stackFile("sshd") {
			paths = append(paths, line.File)
		}
	}
	all, _ := filepath.Glob(pamconf.Dir + "/*") // fails only for a bad pattern
	for _, path := range append(paths, all...) {
		failure := restore(path, report, out)
		if !errors.Is(failure, fs.ErrNotExist) && !errors.Is(failure, syscall.EISDIR) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func restore(path string, report *Report, out io.Writer) error {
	text, err := os.ReadFile(path)
	restored, onlyACopy := withoutCopyMark(withoutModule(string(text)))
	if err != nil || restored == string(text) {
		return err
	}
	action := ActionRestore
	if onlyACopy {
		action, err = ActionRemove, os.Remove(path)
	} else {
		err = durable.Replace(path, []byte(restored), 0o644)
	}
	if err == nil {
		report.add(Change{Action: action, Name: path})
		fmt.Fprintf(out, "Restored %s.\n", path)
	}
	return err
}

// lift must come after the module is out of the stacks.
func lift(ctx context.Context, manager *gate.Systemd, report *Report, out io.Writer) error {
	report.addIf(runningProgram(ctx, manager) != "", ActionStop, unit)
	report.addBootFiles(ctx)
	loaded, _ := selinux.Loaded() // it fails where SELinux is off
	report.addIf(loaded, ActionRemove, selinuxModule)
	err := gate.RunJob(ctx, func(done chan<- string) (int, error) {
		return manager.StopUnitContext(ctx, unit, "replace", done)
	})
	if err == nil {
		_, err = manager.DisableUnitFilesContext(ctx, []string{unit}, false)
	}
	if busErr, _ := errors.AsType[dbus.Error](err); err != nil && busErr.Name != "org.freedesktop.systemd1.NoSuchUnit" {
		return fmt.Errorf("cannot stop %s: %w", unit, err)
	}
	if err := gate.New(manager).Lift(ctx, gpu.Find()); err != nil {
		return err
	}
	if report.Changed {
		fmt.Fprintf(out, "Stopped %s and removed its device rules. Everyone can open every GPU.\n", unit)
	}
	return selinux.Remove(ctx)
}
