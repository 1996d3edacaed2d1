// Package lab runs a Debian machine with sshd, systemd, Slurm and four stand-in GPUs. The machine is a box,
// which is a tree booted in namespaces on the host's kernel, or a QEMU guest.
// Nothing in it changes the host's PAM, services or settings, nor any cgroup but a box's own.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

const bootLimit = 5 * time.Minute

// ResumeNode is a command that succeeds once Slurm takes jobs.
// Slurm drains a node whose disk was full or whose GRES changed.
const ResumeNode = `scontrol update nodename=lab state=resume 2>/dev/null; ` +
	`sinfo -h -n lab -o %T | grep -E '^(idle|mixed)$'`

// Machine is a running box or guest.
type Machine struct {
	Platform
	Port int // of its sshd, on the host's loopback

	tree    image
	key     ssh.Signer
	root    *Login
	dir     string
	process *os.Process
	input   io.Closer // of a box, which ends when that does
	ended   chan struct{}
}

// Guest is another name for Machine.
type Guest = Machine

// Start boots a fresh machine, which forgets all changes when it is stopped.
func Start(ctx context.Context, platform Platform, progress io.Writer) (_ *Machine, err error) {
	m := &Machine{Platform: platform}
	if m.tree, err = platform.tree(ctx, progress); err != nil {
		return nil, err
	}
	pem, err := os.ReadFile(m.KeyFile())
	if err != nil {
		return nil, err
	}
	if m.key, err = ssh.ParsePrivateKey(pem); err != nil {
		return nil, err
	}
	if m.dir, err = os.MkdirTemp("", "sessiond-lab-"); err != nil {
		return nil, err
	}
	if m.Native {
		err = m.launchBox(ctx, progress)
	} else {
		err = m.launchGuest(ctx, progress)
	}
	if err == nil {
		err = m.awaitBoot(ctx, "")
	}
	if err == nil {
		err = m.vary(ctx)
	}
	if err != nil {
		m.Stop()
		return nil, err
	}
	return m, nil
}

// vary makes the changes to a fresh machine that its tree lacks.
func (m *Machine) vary(ctx context.Context) error {
	var changes []string
	if m.Broker {
		changes = append(changes, "systemctl enable dbus-broker")
	}
	if m.HidePID {
		changes = append(changes, "echo proc /proc proc defaults,hidepid=2 0 0 >>/etc/fstab")
	}
	if m.Suite == "bullseye" { // its sshd knows keyboard-interactive by an older name
		changes = append(changes, "sed -i '/^ChallengeResponse/s/no/yes/' /etc/ssh/sshd_config")
	}
	if changes == nil {
		return nil
	}
	if _, err := m.root.Run(strings.Join(changes, " && ")); err != nil {
		return err
	}
	return m.Reboot(ctx)
}

// KeyFile is the private key that root and every user in the machine accept.
func (m *Machine) KeyFile() string { return m.tree.file("key") }

// Root is a login as root that stays open.
func (m *Machine) Root() *Login { return m.root }

// HasSlurm reports whether the machine's Slurm is one that the product supports. Debian 11's has no cgroup v2.
func (p Platform) HasSlurm() bool { return p.Suite != "bullseye" }

// Stop ends the machine and removes its files.
func (m *Machine) Stop() {
	if m.root != nil {
		m.root.Close()
	}
	if m.process != nil {
		if m.Native {
			_ = m.input.Close()
		} else {
			_ = m.process.Kill() // fails only if it has ended
		}
		<-m.ended
	}
	_ = os.RemoveAll(m.dir)
}

// Reboot restarts the machine and waits until Slurm takes jobs again.
func (m *Machine) Reboot(ctx context.Context) error {
	boot, err := m.root.Run("cat /proc/sys/kernel/random/boot_id && systemd-run --quiet --no-block systemctl reboot")
	if boot == "" {
		return err
	}
	m.root.Close()
	return m.awaitBoot(ctx, strings.Fields(boot)[0])
}

// launch starts the process that is the machine. Its output goes to the console's file.
func (m *Machine) launch(cmd *exec.Cmd) error {
	console, err := os.Create(m.file("console"))
	if err != nil {
		return err
	}
	defer console.Close()
	cmd.Stdout, cmd.Stderr = console, console
	m.ended = make(chan struct{})
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // QEMU is killed when the thread that started it ends, as dialSSH's threads do
		started <- cmd.Start()
		_ = cmd.Wait() // it has printed why
		close(m.ended)
	}()
	err = <-started
	m.process = cmd.Process
	return err
}

func (m *Machine) file(name string) string { return filepath.Join(m.dir, name) }

// awaitBoot waits until a boot other than previous has finished, and Slurm takes jobs.
func (m *Machine) awaitBoot(ctx context.Context, previous string) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	err := Poll(ctx, bootLimit, func() error {
		select {
		case <-m.ended:
			giveUp()
			return errors.New("it has exited")
		default:
		}
		// QEMU accepts a connection for a guest that is not listening yet, and then retries ever more slowly.
		root, err := m.login(ctx, "root", m.method(PublicKey), 10*time.Second)
		if err != nil {
			return err
		}
		if boot, err := root.Run("cat /proc/sys/kernel/random/boot_id"); err != nil || boot == previous {
			root.Close()
			return cmp.Or(err, errors.New("it has not restarted"))
		}
		m.root = root
		return nil
	})
	if err != nil {
		console, _ := os.ReadFile(m.file("console"))
		return fmt.Errorf("the machine did not start: %w\nits console:\n%s", err, console)
	}
	ready := "systemctl is-system-running --wait; " + ResumeNode
	if !m.HasSlurm() {
		ready = "systemctl is-system-running --wait; systemctl disable --now slurmd slurmctld; rm -rf /etc/slurm"
	}
	return Poll(ctx, bootLimit, func() error {
		_, err := m.root.Run(ready)
		return err
	})
}
