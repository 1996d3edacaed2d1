package lab

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
)

const bootLimit = 5 * time.Minute

// ResumeNode is a command that succeeds once Slurm takes jobs. Slurm drains a node whose disk was full or whose GRES changed.
const ResumeNode = `scontrol update nodename=lab state=resume 2>/dev/null; sinfo -h -n lab -o %T | grep -E '^(idle|mixed)$'`

// Platform is what the guest runs.
type Platform struct {
	Suite    string // a Debian code name
	CgroupV1 bool
	Broker   bool   // dbus-broker in place of dbus-daemon
	HidePID  bool   // /proc is mounted with hidepid=2
	Memory   string // as QEMU reads it; 2G unless set
}

// PlatformFromEnv reads LAB_SUITE, LAB_CGROUP, LAB_BUS and LAB_HIDEPID. The default is Debian 12 with cgroup v2.
func PlatformFromEnv() Platform {
	return Platform{
		Suite: cmp.Or(os.Getenv("LAB_SUITE"), "bookworm"), CgroupV1: os.Getenv("LAB_CGROUP") == "v1",
		Broker: os.Getenv("LAB_BUS") == "broker", HidePID: os.Getenv("LAB_HIDEPID") == "2",
	}
}

// Guest is a running lab machine.
type Guest struct {
	Platform
	Port int // of its sshd, on the host's loopback

	image image
	key   ssh.Signer
	root  *Login
	dir   string
	qemu  *exec.Cmd // nil where another process started the guest
	ended chan struct{}
}

// Start boots a fresh guest, which forgets all changes when it is stopped.
// If LAB_PORT is set, it connects to the guest that is running there instead.
func Start(ctx context.Context, platform Platform, progress io.Writer) (*Guest, error) {
	img, err := cachedImage(ctx, platform.Suite, progress)
	if err != nil {
		return nil, err
	}
	g := &Guest{Platform: platform, image: img}
	pem, err := os.ReadFile(g.KeyFile())
	if err != nil {
		return nil, err
	}
	if g.key, err = ssh.ParsePrivateKey(pem); err != nil {
		return nil, err
	}
	if port := os.Getenv("LAB_PORT"); port != "" {
		g.Port, err = strconv.Atoi(port)
	} else {
		err = g.launch(ctx, progress)
	}
	if err == nil {
		err = g.awaitBoot(ctx, "")
	}
	if err == nil && g.qemu != nil {
		err = g.vary(ctx)
	}
	if err != nil {
		g.Stop()
		return nil, err
	}
	return g, nil
}

// vary makes the changes to a fresh guest that take a reboot.
func (g *Guest) vary(ctx context.Context) error {
	var changes []string
	if g.Broker {
		changes = append(changes, "systemctl enable dbus-broker")
	}
	if g.HidePID {
		changes = append(changes, "echo proc /proc proc defaults,hidepid=2 0 0 >>/etc/fstab")
	}
	if changes == nil {
		return nil
	}
	if _, err := g.root.Run(strings.Join(changes, " && ")); err != nil {
		return err
	}
	return g.Reboot(ctx)
}

// KeyFile is the private key that root and every user in the guest accept.
func (g *Guest) KeyFile() string { return g.image.file("key") }

// Root is a login as root that stays open.
func (g *Guest) Root() *Login { return g.root }

// Stop ends the guest and removes its files.
func (g *Guest) Stop() {
	if g.root != nil {
		g.root.Close()
	}
	if g.qemu != nil {
		_ = g.qemu.Process.Kill() // fails only if it has ended
		<-g.ended
	}
	if g.dir != "" {
		_ = os.RemoveAll(g.dir)
	}
}

// Reboot restarts the guest and waits until Slurm takes jobs again.
func (g *Guest) Reboot(ctx context.Context) error {
	boot, err := g.root.Run("cat /proc/sys/kernel/random/boot_id && systemd-run --quiet --no-block systemctl reboot")
	if boot == "" {
		return err
	}
	g.root.Close()
	return g.awaitBoot(ctx, strings.Fields(boot)[0])
}

// CutPower resets the guest at once, so that it loses all that it has not written to its disk.
func (g *Guest) CutPower(ctx context.Context) error {
	boot, err := g.root.Run("cat /proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	if _, err := g.root.Start("echo b >/proc/sysrq-trigger", false); err != nil {
		return err
	}
	defer g.root.Close()
	return g.awaitBoot(ctx, boot)
}

func (g *Guest) launch(ctx context.Context, progress io.Writer) (err error) {
	if g.dir, err = os.MkdirTemp("", "sessiond-lab-"); err != nil {
		return err
	}
	if g.Port, err = freePort(ctx); err != nil {
		return err
	}
	accel, cpu := "tcg,thread=multi", "qemu64"
	if kvmWorks(ctx, g.image) {
		accel, cpu = "kvm", "host"
	}
	fmt.Fprintf(progress, "lab: booting Debian %s (%s)\n", g.Suite, accel)

	// With fixed addresses the emulator can reuse its translation of a library, and programs start several times sooner.
	// Unless told to trust the TSC, as on real machines, the kernel makes each look at the clock a call to an emulated device.
	cmdline := "root=/dev/vda rw console=ttyS0 quiet mitigations=off norandmaps tsc=reliable init_on_alloc=0 drm_kms_helper.fbdev_emulation=0"
	if g.CgroupV1 {
		cmdline += " systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1"
	}
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64", "-nodefaults", "-display", "none",
		"-accel", accel, "-cpu", cpu, "-smp", "2", "-m", cmp.Or(g.Memory, "2G"),
		"-kernel", g.image.file("vmlinuz"), "-initrd", g.image.file("initrd.img"), "-append", cmdline,
		"-drive", "if=virtio,format=raw,snapshot=on,file="+g.image.file("disk.img"),
		"-nic", fmt.Sprintf("user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:%d-:22", g.Port),
		"-device", "virtio-rng-pci",
		// DRM nodes for the first two stand-ins, and for a card that is no GPU of ours.
		"-device", "virtio-gpu-pci,addr=10.0", "-device", "virtio-gpu-pci,addr=11.0", "-device", "virtio-gpu-pci,addr=18.0",
		"-serial", "file:"+filepath.Join(g.dir, "console"))
	qemu.Stderr = progress
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := qemu.Start(); err != nil {
		return err
	}
	g.qemu, g.ended = qemu, make(chan struct{})
	go func() {
		_ = qemu.Wait() // it has printed why
		close(g.ended)
	}()
	return nil
}

// kvmWorks boots the kernel to find out: in some nested machines /dev/kvm opens, but a guest never runs.
func kvmWorks(ctx context.Context, img image) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	console, _ := exec.CommandContext(ctx, "qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot",
		"-accel", "kvm", "-cpu", "host", "-m", "512", "-serial", "stdio",
		"-kernel", img.file("vmlinuz"), "-append", "console=ttyS0 panic=-1").Output()
	return bytes.Contains(console, []byte("Kernel panic")) // for want of a disk, at the very end
}

func freePort(ctx context.Context) (int, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}

// awaitBoot waits until a boot other than previous has finished, and Slurm takes jobs.
func (g *Guest) awaitBoot(ctx context.Context, previous string) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	err := Poll(ctx, bootLimit, func() error {
		select {
		case <-g.ended:
			giveUp()
			return errors.New("QEMU has exited")
		default:
		}
		// QEMU accepts a connection for a guest that is not listening yet, and then retries ever more slowly.
		root, err := g.login(ctx, "root", g.method(PublicKey), 10*time.Second)
		if err != nil {
			return err
		}
		if boot, err := root.Run("cat /proc/sys/kernel/random/boot_id"); err != nil || boot == previous {
			root.Close()
			return cmp.Or(err, errors.New("the guest has not restarted"))
		}
		g.root = root
		return nil
	})
	if err != nil {
		console, _ := os.ReadFile(filepath.Join(g.dir, "console"))
		return fmt.Errorf("the guest did not start: %w\nits console:\n%s", err, console)
	}
	return Poll(ctx, bootLimit, func() error {
		_, err := g.root.Run("systemctl is-system-running --wait; " + ResumeNode)
		return err
	})
}
