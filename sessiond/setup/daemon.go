package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/selinux"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// daemonPatience bounds a call. The bus says nothing of a reply that it drops, as it does for SELinux.
const daemonPatience = time.Minute

// planBoot finds what is missing for the GPUs to be closed from boot.
func (p *plan) planBoot(ctx context.Context) error {
	p.floorDue = p.policy.Enforce && gate.CheckUnits(nil, gate.Rule{}) != nil
	p.bootDue = !startsAtBoot(ctx)
	return nil
}

func startsAtBoot(ctx context.Context) bool {
	state, _ := exec.CommandContext(ctx, "systemctl", "--root=/", "is-enabled", unit).Output() // it fails for "no"
	return string(state) == "enabled\n"
}

// planDaemon picks the least that brings the daemon up to date. It comes after the policy's edits and planBoot.
func (p *plan) planDaemon(ctx context.Context) error {
	loaded, _ := selinux.Loaded() // if that cannot be told, loading it again does no harm
	p.selinuxDue = selinux.Enabled() && !loaded
	manager, err := connect(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	program := runningProgram(ctx, manager)
	if program == "" {
		p.daemon = ActionStart
		return nil
	}
	if p.floorDue || p.selinuxDue || strings.HasSuffix(program, " (deleted)") { // the last, after an upgrade
		p.daemon = ActionRestart
		return nil
	}
	switch p.status, err = callDaemon(ctx, (*api.Client).GetStatus); {
	case err != nil:
		p.daemon = ActionRestart
	case p.policyFile.after != p.policyFile.before || slices.Contains(p.status.Problems, policy.NotReloaded):
		p.daemon = ActionReload
	}
	return nil
}

// runningProgram is the file that the daemon was started from, or "" if it is not running.
func runningProgram(ctx context.Context, manager *gate.Systemd) string {
	pid, err := manager.GetServicePropertyContext(ctx, unit, "MainPID")
	if err != nil {
		return ""
	}
	program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid.Value.Value())) // there is no process 0
	return program
}

func (p *plan) applyDaemon(ctx context.Context, manager *gate.Systemd, out io.Writer) (err error) {
	if p.bootDue {
		if _, _, err := manager.EnableUnitFilesContext(ctx, []string{unit}, false, false); err != nil {
			return fmt.Errorf("cannot enable %s: %w", unit, err)
		}
	}
	done := ""
	switch p.daemon {
	case ActionStart, ActionRestart:
		p.status, err = startDaemon(ctx, manager)
		done = fmt.Sprintf("Started %s, which found %d GPUs.\n", unit, len(p.status.GPUs))
	case ActionReload:
		p.status, err = callDaemon(ctx, (*api.Client).ReloadPolicy)
		done = "Reloaded " + policy.File + ".\n"
	default: // it is left running as it is
	}
	if err := errors.Join(err, p.status.Err()); err != nil {
		return err
	}
	fmt.Fprint(out, done)
	for _, warning := range p.status.Warnings {
		fmt.Fprintln(out, "warning:", warning)
	}
	return nil
}

func startDaemon(ctx context.Context, manager *gate.Systemd) (api.Status, error) {
	if err := restart(ctx, manager); err != nil {
		return api.Status{}, fmt.Errorf("cannot start %s: %w. To see why: journalctl -u %[1]s", unit, err)
	}
	return callDaemon(ctx, (*api.Client).GetStatus)
}

func callDaemon(ctx context.Context, call func(*api.Client, context.Context) (api.Status, error)) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, daemonPatience)
	defer cancel()
	client, err := api.Dial(ctx)
	if err != nil {
		return api.Status{}, err
	}
	defer client.Close()
	return call(client, ctx)
}

func restart(ctx context.Context, manager *gate.Systemd) error {
	bus, err := api.ConnectBus(ctx)
	if err != nil {
		return err
	}
	defer bus.Close()
	// The bus does not notice a policy in a directory that is newer than itself.
	if err := bus.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.ReloadConfig", 0).Err; err != nil {
		return err
	}
	if err := manager.ReloadContext(ctx); err != nil {
		return err
	}
	return gate.RunJob(ctx, func(done chan<- string) (int, error) {
		return manager.RestartUnitContext(ctx, unit, "replace", done)
	})
}
