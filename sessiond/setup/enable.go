// Package setup turns the gate on and off.
package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/selinux"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/trial"
)

const (
	unit      = "sessiond.service"
	backupDir = api.StateDir + "/backup"
)

// Enable closes the GPUs, for users who are logged in too, and tells out each step. If it fails, it undoes what it did.
func Enable(ctx context.Context, options Options, out io.Writer) error {
	if err := requireRoot("enable"); err != nil {
		return err
	}
	if err := checkPlace(options.Image); err != nil {
		return err
	}
	p, err := makePlan(ctx, options)
	if err != nil {
		return err
	}
	if err := p.show(ctx, out); err != nil {
		return err
	}
	if p.DryRun {
		fmt.Fprintln(out, "\nThis was a dry run: nothing was changed.")
		return nil
	}
	fmt.Fprintln(out)

	// From here on it finishes or rolls back, even if the admin's connection drops.
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if p.Image {
		return p.enableImage(ctx, out)
	}
	manager, err := connect(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	stack, _ := pamconf.Read(p.root, "sshd", pamconf.Session) // makePlan has said what is wrong with it
	wasOn := !p.first || stack.Index(pamconf.Module) >= 0
	if err := p.apply(ctx, manager, out); err != nil {
		fmt.Fprintln(out, "That failed; undoing it.")
		return errors.Join(err, p.rollBack(context.WithoutCancel(ctx), manager, wasOn, out))
	}
	if p.policy.Enforce {
		fmt.Fprintln(out, `The gate is on. Check it with "sudo sessiond doctor"; undo it with "sudo sessiond disable".`)
	} else {
		fmt.Fprintln(out, `Nothing is closed. Watch with "journalctl -t sessiond"; then: sudo sessiond enable --audit=false`)
	}
	return nil
}

// apply changes PAM last, so that no login meets the module before the daemon.
func (p *plan) apply(ctx context.Context, manager *gate.Systemd, out io.Writer) error {
	if err := p.layFiles(out); err != nil {
		return err
	}
	if loaded, _ := selinux.Loaded(); selinux.Enabled() && !loaded {
		fmt.Fprintln(out, "Loading the SELinux policy module that logins need. This can take a minute.")
		if err := selinux.Load(ctx); err != nil {
			return err
		}
	}
	status, err := startDaemon(ctx, manager)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Started %s, which found %d GPUs.\n", unit, len(status.GPUs))
	for _, warning := range status.Warnings {
		fmt.Fprintln(out, "warning:", warning)
	}
	if err = p.writeStacks(); err == nil && !p.KeepPAM {
		err = p.tryLogins(ctx, out)
	}
	if err != nil {
		return err
	}
	return p.applyDocker(ctx, manager, out)
}

// layFiles writes all that the daemon starts from.
func (p *plan) layFiles(out io.Writer) error {
	if err := backUp(p.changes(), out); err != nil {
		return err
	}
	if p.policyFile.after != p.policyFile.before {
		if err := p.policyFile.write(); err != nil {
			return err
		}
	}
	if p.policy.Enforce {
		return gate.LayFloor()
	}
	return nil
}

func (p *plan) writeStacks() error {
	for _, c := range p.stacks {
		if err := c.write(); err != nil {
			return err
		}
	}
	return nil
}

func (c change) write() error { return durable.Replace(c.path, []byte(c.text()), 0o644) }

func (c change) text() string {
	if c.copyOf != "" {
		return asCopy(c.after, c.before, c.copyOf)
	}
	return c.after
}

func backUp(changes []change, out io.Writer) error {
	changes = slices.DeleteFunc(slices.Clone(changes), func(c change) bool { return !c.existed })
	dir := filepath.Join(backupDir, time.Now().UTC().Format("20060102T150405Z"))
	for _, c := range changes {
		if err := durable.Replace(filepath.Join(dir, c.path), []byte(c.before), 0o600); err != nil {
			return fmt.Errorf("keeping a backup: %w", err)
		}
	}
	if len(changes) > 0 {
		fmt.Fprintf(out, "Kept a backup in %s.\n", dir)
	}
	return nil
}

func (p *plan) tryLogins(ctx context.Context, out io.Writer) error {
	logins := []trial.Login{{User: "root"}, trial.Unprivileged(trial.Nobody, p.inventory)}
	if p.Admin != "" {
		logins = append(logins, trial.Login{User: p.Admin, Account: p.tookOver != nil})
	}
	var users []string
	for _, login := range logins {
		result, err := login.Run(ctx)
		switch {
		case err != nil:
			return err
		case result.Refusal != "" && login.User == p.Admin:
			return fmt.Errorf("a trial login as you, %s, was refused: %s\nIf that is for want of a job, add: --exempt %[1]s", p.Admin, api.Text(result.Refusal))
		case result.Refusal != "" && !result.RefusedByPolicy():
			return fmt.Errorf("a trial login as %s was refused: %s\nIf another of your modules refuses that account, use --keep-pam", login.User, api.Text(result.Refusal))
		case len(result.Opened) > 0 && p.policy.Enforce:
			return fmt.Errorf("a trial login as %s could open %s", login.User, result.Opened[0])
		}
		users = append(users, login.User)
	}
	fmt.Fprintf(out, "Trial logins went as they should: %s.\n", strings.Join(users, ", "))
	return nil
}

func (p *plan) restoreFiles() (err error) {
	for _, c := range slices.Backward(p.changes()) {
		if !c.existed {
			_ = os.Remove(c.path) // it may not have been written
		} else {
			err = errors.Join(err, durable.Replace(c.path, []byte(c.before), 0o644))
		}
	}
	if err != nil { // the module may still be in a stack, and needs its daemon
		return fmt.Errorf("undoing it failed too; restore the files from %s: %w", backupDir, err)
	}
	return nil
}

func (p *plan) rollBack(ctx context.Context, manager *gate.Systemd, wasOn bool, out io.Writer) error {
	if err := p.restoreFiles(); err != nil {
		return err
	}
	if !wasOn {
		return lift(ctx, manager, out)
	}
	_, err := startDaemon(ctx, manager)
	return err
}

func startDaemon(ctx context.Context, manager *gate.Systemd) (api.Status, error) {
	if err := restart(ctx, manager); err != nil {
		return api.Status{}, fmt.Errorf("starting %s: %w; see: journalctl -u %[1]s", unit, err)
	}
	// The bus says nothing of a reply that it drops, as it does for SELinux.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	client, err := api.Dial(ctx)
	if err != nil {
		return api.Status{}, err
	}
	defer client.Close()
	status, err := client.GetStatus(ctx)
	return status, errors.Join(err, status.Err())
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
	if _, _, err := manager.EnableUnitFilesContext(ctx, []string{unit}, false, false); err != nil {
		return err
	}
	if err := manager.ReloadContext(ctx); err != nil {
		return err
	}
	return gate.RunJob(ctx, func(done chan<- string) (int, error) { return manager.RestartUnitContext(ctx, unit, "replace", done) })
}

func requireRoot(command string) error {
	if os.Geteuid() != 0 {
		return fmt.Errorf("only root may do this; run: sudo sessiond %s", command)
	}
	return nil
}

func connect(ctx context.Context) (*gate.Systemd, error) {
	manager, err := gate.ConnectSystemd(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot reach systemd over the system bus: %w", err)
	}
	return manager, nil
}
