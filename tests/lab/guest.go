package lab

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"
)

func (m *Machine) launchGuest(ctx context.Context, progress io.Writer) error {
	disk, err := m.disk(ctx, m.tree, progress)
	if err != nil {
		return err
	}
	listener, err := m.listen(ctx)
	if err != nil {
		return err
	}
	_ = listener.Close() // QEMU takes the port
	accel, cpu := "tcg,thread=multi", "qemu64"
	if kvmWorks(ctx, disk) {
		accel, cpu = "kvm", "host"
	}
	fmt.Fprintf(progress, "lab: booting a Debian %s guest (%s)\n", m.Suite, accel)

	// With fixed addresses the emulator can reuse its translation of a library, and programs start several times
	// sooner. Unless told to trust the TSC, as on real machines, the kernel makes each look at the clock a call to
	// an emulated device.
	cmdline := "root=/dev/vda rw console=ttyS0 quiet mitigations=off norandmaps tsc=reliable init_on_alloc=0 " +
		"drm_kms_helper.fbdev_emulation=0"
	if m.CgroupV1 {
		cmdline += " systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1"
	}
	if m.SELinux {
		cmdline += " security=selinux enforcing=1"
	}
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64", "-nodefaults", "-display", "none",
		"-accel", accel, "-cpu", cpu, "-smp", "2", "-m", cmp.Or(m.Memory, "2G"),
		"-kernel", disk.file("vmlinuz"), "-initrd", disk.file("initrd.img"), "-append", cmdline,
		"-drive", "if=virtio,format=raw,snapshot=on,file="+disk.file("disk.img"),
		"-nic", fmt.Sprintf("user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:%d-:22", m.Port),
		"-device", "virtio-rng-pci",
		// DRM nodes for the first two stand-ins, and for a card that is no GPU of ours.
		"-device", "virtio-gpu-pci,addr=10.0", "-device", "virtio-gpu-pci,addr=11.0",
		"-device", "virtio-gpu-pci,addr=18.0",
		"-qmp", "unix:"+m.file("qmp")+",server=on,wait=off", "-serial", "stdio")
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setsid: true}
	if err := m.launch(qemu); err != nil {
		return err
	}
	// Where the kernel shares the CPUs out by session, each service of a box would get as much as the whole guest.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/autogroup", qemu.Process.Pid), []byte("-10"), 0)
	return nil
}

// kvmWorks boots the kernel to find out: in some nested machines /dev/kvm opens, but a guest never runs.
func kvmWorks(ctx context.Context, disk image) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	console, _ := exec.CommandContext(ctx, "qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot",
		"-accel", "kvm", "-cpu", "host", "-m", "512", "-serial", "stdio",
		"-kernel", disk.file("vmlinuz"), "-append", "console=ttyS0 panic=-1").Output()
	return bytes.Contains(console, []byte("Kernel panic")) // for want of a disk, at the very end
}

// CutPower resets a guest at once, so that it loses all that it has not written to its disk.
func (m *Machine) CutPower(ctx context.Context) error {
	if m.Native {
		return errors.New("only a guest's power can be cut")
	}
	boot, err := m.root.Run("cat /proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	if _, err := m.root.Start("echo b >/proc/sysrq-trigger", false); err != nil {
		return err
	}
	defer m.root.Close()
	return m.awaitBoot(ctx, boot)
}

// Snapshot names a state of a guest's memory and disk.
type Snapshot string

// Save remembers a guest's state, for Restore.
func (m *Machine) Save(ctx context.Context, name Snapshot) error {
	// A restored guest's clock jumps to the present, and systemd would take each service with a watchdog for hung.
	if _, err := m.root.Run("systemctl service-watchdogs no"); err != nil {
		return err
	}
	return m.snapshot(ctx, "savevm "+string(name))
}

// Restore puts a guest back as Save found it. That is much quicker than a boot.
func (m *Machine) Restore(ctx context.Context, name Snapshot) error {
	return m.snapshot(ctx, "loadvm "+string(name))
}

// snapshot takes root's login away meanwhile, since the host's end of a connection is not in a snapshot.
func (m *Machine) snapshot(ctx context.Context, command string) (err error) {
	m.root.Close()
	if err := m.monitor(ctx, command); err != nil {
		return err
	}
	root, err := m.Login(ctx, "root", PublicKey)
	if err != nil {
		return err
	}
	m.root = root
	_, err = root.Run("systemctl service-watchdogs yes")
	return err
}

// monitor runs a command of QEMU's monitor that prints nothing unless it fails.
func (m *Machine) monitor(ctx context.Context, command string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", m.file("qmp"))
	if err != nil {
		return err
	}
	defer conn.Close()
	fmt.Fprintf(conn, `{"execute": "qmp_capabilities"}
		{"id": 1, "execute": "human-monitor-command", "arguments": {"command-line": %q}}`, command)
	for replies := json.NewDecoder(conn); ; {
		var reply struct {
			ID            int
			Return, Error json.RawMessage
		}
		switch err := replies.Decode(&reply); {
		case err != nil:
			return err
		case reply.ID == 1 && string(reply.Return) == `""`:
			return nil
		case reply.ID == 1:
			return fmt.Errorf("%s: %s%s", command, reply.Return, reply.Error)
		}
	}
}
