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
		return errors.New("--image is for the chroot of a node image, but this system is running. Leave --image out")
	case !image && !running:
		return errors.New("this system was not started by systemd, so nothing was changed. " +
			"If this is the chroot of an image that nodes boot from, run: sessiond enable --image")
	}
	return nil
}

// checkImageMode stops where bookings were only a guess: a node may get its Slurm configuration as it boots.
func (p *plan) checkImageMode(context.Context) error {
	written, err := policy.Parse(policy.File, []byte(p.policyFile.before))
	if err == nil && written.Mode == policy.ModeAuto && p.policy.Mode == policy.ModeBooking {
		return fmt.Errorf(`cannot tell whether the nodes that boot this image will run Slurm. `+
			`Set mode = "slurm" or "booking" in %s. Nothing was changed`, policy.File)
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
		fmt.Fprintln(out, undoing)
		undoErr := p.restoreFiles()
		if undoErr == nil && p.first {
			undoErr = liftImage(context.WithoutCancel(ctx))
		}
		return errors.Join(err, undoErr)
	}
	fmt.Fprintln(out, "gpu-sessiond will be enabled on each node that boots this image.\n"+
		`A login cannot be tested in an image, so run "sessiond doctor" as root on the first node.`)
	if _, err := os.Stat("/etc/selinux/config"); err == nil {
		fmt.Fprintln(out, `If the nodes use SELinux, run "sessiond enable" once on each. `+
			"Until then only root can log in there.")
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
