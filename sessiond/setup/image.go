package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// systemIsRunning is false in an image and in a rescue system. A chroot often has the host's /run mounted,
// and so a bus, but the systemd on that bus is the host's and must be left alone.
func systemIsRunning() bool {
	_, bootedErr := os.Stat("/run/systemd/system")
	ours, ourErr := os.Stat("/")
	inits, initErr := os.Stat("/proc/1/root")
	return bootedErr == nil &&
		(errors.Is(initErr, fs.ErrPermission) || ourErr == nil && initErr == nil && os.SameFile(ours, inits))
}

// checkPlace makes the admin say that this is an image: PAM's lines refuse every user where systemd never starts.
func checkPlace(image bool) error {
	switch running := systemIsRunning(); {
	case image && running:
		return errors.New("--image is for a system that is not running, and this one is; leave it out")
	case !image && !running:
		return errors.New("systemd is not running this system, so nothing was changed. " +
			"If this is the chroot of an image that nodes boot from, run: sessiond enable --image")
	}
	return nil
}

// checkImageMode stops where bookings were only a guess: a node may get its Slurm configuration as it boots.
func (p *plan) checkImageMode(context.Context) error {
	written, err := policy.Parse(policy.File, []byte(p.policyFile.before))
	if err == nil && written.Mode == policy.ModeAuto && p.policy.Mode == policy.ModeBooking {
		return fmt.Errorf(`an image does not show whether its nodes will run Slurm; `+
			`set mode = "slurm" or "booking" in %s. Nothing was changed`, policy.File)
	}
	return nil
}

// enableImage writes the files alone. The GPUs, the processes and the admin that it could see are the host's.
func (p *plan) enableImage(ctx context.Context, out io.Writer) error {
	err := p.layFiles(out)
	if err == nil {
		err = switchUnit(ctx, "enable")
	}
	if err == nil {
		err = p.writeStacks()
	}
	if err != nil {
		fmt.Fprintln(out, "That failed; undoing it.")
		undoErr := p.restoreFiles()
		if undoErr == nil && p.first {
			undoErr = liftImage(context.WithoutCancel(ctx))
		}
		return errors.Join(err, undoErr)
	}
	fmt.Fprintln(out, "The gate is on in each node that boots this image. No login could be tried here.\n"+
		`On the first node, run "sessiond doctor" as root.`)
	if _, err := os.Stat("/etc/selinux/config"); err == nil {
		fmt.Fprintln(out, `If the nodes have SELinux on, each must run "sessiond enable" once, or only root can log in.`)
	}
	return nil
}

func liftImage(ctx context.Context) error {
	_ = switchUnit(ctx, "disable") // it may not be installed
	return gate.RemoveFloor()
}

// switchUnit changes only links: with --root, systemctl talks to no systemd.
func switchUnit(ctx context.Context, verb string) error {
	if said, err := exec.CommandContext(ctx, "systemctl", "--root=/", verb, unit).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s %s: %w: %s", verb, unit, err, said)
	}
	return nil
}
