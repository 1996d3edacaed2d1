// Package setup turns the gate on and off.
package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

const unit = "sessiond.service"

// Enable closes the GPUs, for users who are logged in too, and tells out each step.
// If it fails on a machine where it was not in effect, it undoes what it did.
func Enable(ctx context.Context, out io.Writer) error {
	manager, err := connect(ctx, "enable")
	if err != nil {
		return err
	}
	defer manager.Close()
	if !moduleIsInstalled() {
		return errors.New(moduleName + ` is not in PAM's directory; run "make install", with PAMDIR if need be`)
	}
	sshd, err := os.ReadFile(pamDir + "/sshd")
	if err != nil {
		return fmt.Errorf("%w; install the SSH server first", err)
	}
	if err := settleMode(out); err != nil {
		return err
	}
	wasEnabled := gate.FloorIsLaid()
	if err := enable(ctx, manager, out); err != nil {
		if !wasEnabled {
			fmt.Fprintln(out, "That failed; undoing it.")
			err = errors.Join(err, removeModule(out), lift(context.WithoutCancel(ctx), manager, out))
		}
		return err
	}
	if slurmAdoptLine.Match(sshd) {
		fmt.Fprintln(out, `warning: pam_slurm_adopt is still in `+pamDir+`/sshd. Remove it; to go on refusing users who have no job, set without_job = "deny".`)
	}
	return nil
}

// enable adds the PAM lines last, so that no login meets the module before the daemon.
func enable(ctx context.Context, manager *systemd.Conn, out io.Writer) error {
	if err := gate.LayFloor(); err != nil {
		return err
	}
	fmt.Fprintln(out, "Laid the floor: users' slices start with the GPUs closed.")
	if err := startDaemon(ctx, manager); err != nil {
		return fmt.Errorf("starting %s: %w; see: journalctl -u %[1]s", unit, err)
	}
	client, err := api.Dial(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	status, err := client.GetStatus(ctx)
	if err := errors.Join(err, status.Err()); err != nil {
		return err
	}
	fmt.Fprintf(out, "Started %s, which found %d GPUs and closed them for users who are logged in.\n", unit, len(status.GPUs))
	changed, err := editStacks(withModule)
	for _, path := range changed {
		fmt.Fprintf(out, "Added %s to %s.\n", moduleName, path)
	}
	for _, warning := range status.Warnings {
		fmt.Fprintln(out, "warning:", warning)
	}
	return err
}

func startDaemon(ctx context.Context, manager *systemd.Conn) error {
	bus, err := api.ConnectBus(ctx)
	if err != nil {
		return err
	}
	defer bus.Close()
	// The bus does not notice a policy in a directory that is newer than itself.
	if err := bus.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.ReloadConfig", 0).Err; err != nil {
		return err
	}
	if _, _, err := manager.EnableUnitFilesContext(ctx, []string{unit}, false, false); err != nil {
		return err
	}
	if err := manager.ReloadContext(ctx); err != nil {
		return err
	}
	return gate.RunJob(ctx, func(done chan<- string) (int, error) { return manager.RestartUnitContext(ctx, unit, "replace", done) })
}

// Disable undoes Enable, for running processes too. It needs no daemon, and keeps the policy file.
func Disable(ctx context.Context, out io.Writer) error {
	if err := requireRoot("disable"); err != nil {
		return err
	}
	// Logins are freed even where systemd cannot be reached.
	if err := removeModule(out); err != nil {
		return err
	}
	manager, err := connect(ctx, "disable")
	if err != nil {
		return err
	}
	defer manager.Close()
	return lift(ctx, manager, out)
}

func removeModule(out io.Writer) error {
	changed, err := editStacks(withoutModule)
	for _, path := range changed {
		fmt.Fprintf(out, "Removed %s from %s.\n", moduleName, path)
	}
	return err
}

// lift must follow removeModule.
func lift(ctx context.Context, manager *systemd.Conn, out io.Writer) error {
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

func requireRoot(command string) error {
	if os.Geteuid() != 0 {
		return fmt.Errorf("only root may do this; run: sudo sessiond %s", command)
	}
	return nil
}

func connect(ctx context.Context, command string) (*systemd.Conn, error) {
	if err := requireRoot(command); err != nil {
		return nil, err
	}
	manager, err := gate.ConnectSystemd(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot reach systemd over the system bus: %w", err)
	}
	return manager, nil
}
