// Package setup enables and disables gpu-sessiond on a machine.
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
	undoing   = "A step failed, so the changes are being undone."
)

// Enable closes the GPUs, for users who are logged in too, and tells out each step. If it fails, it undoes what it did.
func Enable(ctx context.Context, options Options, out io.Writer) error {
	_, err := EnableAndReport(ctx, options, out)
	return err
}

// EnableAndReport is Enable, and returns what it changed.
func EnableAndReport(ctx context.Context, options Options, out io.Writer) (Report, error) {
	if err := requireRoot("enable"); err != nil {
		return Report{}, err
	}
	if err := checkPlace(options.Image); err != nil {
		return Report{}, err
	}
	p, err := makePlan(ctx, options)
	if err != nil {
		return Report{}, err
	}
	report := p.report()
	if !report.Changed {
		return report, p.showUnchanged(out)
	}
	if err := p.show(ctx, out); err != nil {
		return Report{}, err
	}
	if p.DryRun {
		fmt.Fprintln(out, "\nThis was a dry run: nothing was changed.")
		return report, nil
	}
	fmt.Fprintln(out)
	return report, p.carryOut(ctx, out)
}

func (p *plan) carryOut(ctx context.Context, out io.Writer) error {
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
		fmt.Fprintln(out, undoing)
		return errors.Join(err, p.rollBack(context.WithoutCancel(ctx), manager, wasOn, out))
	}
	if p.policy.Enforce {
		fmt.Fprintln(out, "gpu-sessiond is enabled: users need a job or a booking to open a GPU.\n"+
			"To check the setup: sudo sessiond doctor\nTo undo it: sudo sessiond disable")
	} else {
		fmt.Fprintln(out, "gpu-sessiond is in audit mode: every GPU stays open to everyone.\n"+
			"To see what it would do: journalctl -t sessiond\nTo close the GPUs: sudo sessiond enable --audit=false")
	}
	return nil
}

// apply changes PAM last, so that no login meets the module before the daemon.
func (p *plan) apply(ctx context.Context, manager *gate.Systemd, out io.Writer) error {
	if err := p.layFiles(out); err != nil {
		return err
	}
	if p.selinuxDue {
		fmt.Fprintln(out, "Loading the SELinux policy module that logins need. This can take a minute.")
		if err := selinux.Load(ctx); err != nil {
			return err
		}
	}
	err := p.applyDaemon(ctx, manager, out)
	if err != nil {
		return err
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
	if p.floorDue {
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
			return fmt.Errorf("cannot save a backup: %w", err)
		}
	}
	if len(changes) > 0 {
		fmt.Fprintf(out, "Saved a copy of the old files in %s.\n", dir)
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
			return fmt.Errorf("a trial login as you, %s, was refused: %s\n"+
				"To be able to log in without a job, run this again with: --exempt %[1]s",
				p.Admin, api.Text(result.Refusal))
		case result.Refusal != "" && !result.RefusedByPolicy():
			return fmt.Errorf("a trial login as %s was refused: %s\n"+
				"If another PAM module refuses that account, run this again with --keep-pam and edit PAM yourself",
				login.User, api.Text(result.Refusal))
		case len(result.Opened) > 0 && p.policy.Enforce:
			return fmt.Errorf("a trial login as %s could open %s, which should have been closed",
				login.User, result.Opened[0])
		}
		users = append(users, login.User)
	}
	fmt.Fprintf(out, "The trial logins passed: %s.\n", strings.Join(users, ", "))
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
		return fmt.Errorf("the changes could not be undone. Copy the old files back from %s: %w", backupDir, err)
	}
	return nil
}

func (p *plan) rollBack(ctx context.Context, manager *gate.Systemd, wasOn bool, out io.Writer) error {
	if err := p.restoreFiles(); err != nil {
		return err
	}
	if !wasOn {
		return lift(ctx, manager, newReport(), out)
	}
	if p.daemon == "" {
		return nil
	}
	status, err := startDaemon(ctx, manager)
	return errors.Join(err, status.Err())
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
