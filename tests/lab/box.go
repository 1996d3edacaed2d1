package lab

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"github.com/containerd/cgroups/v3"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

//go:embed box
var boxScripts embed.FS

// boxesAllowed reports whether this process may make namespaces, mounts and a cgroup.
var boxesAllowed = sync.OnceValue(func() bool {
	own, err := ownCgroup()
	return err == nil && unix.Access(own, unix.W_OK) == nil &&
		exec.CommandContext(context.Background(), "unshare",
			"--mount", "--net", "--pid", "--cgroup", "--fork", "--mount-proc", "true").Run() == nil
})

// ownCgroup returns this process's directory in cgroup v2.
func ownCgroup() (string, error) {
	mounts, mountsErr := procfs.GetMounts()
	_, own, ownErr := cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	i := slices.IndexFunc(mounts, func(m *procfs.MountInfo) bool { return m.FSType == "cgroup2" })
	if i < 0 || ownErr != nil {
		return "", errors.Join(errors.New("a box needs cgroup v2"), mountsErr, ownErr)
	}
	below, err := filepath.Rel(mounts[i].Root, own)
	return filepath.Join(mounts[i].MountPoint, below), err
}

func (m *Machine) launchBox(ctx context.Context, progress io.Writer) error {
	layers, err := m.layers(ctx, m.tree, progress)
	if err != nil {
		return err
	}
	parent, err := ownCgroup()
	if err != nil {
		return err
	}
	if err := os.CopyFS(m.dir, boxScripts); err != nil {
		return err
	}
	gpus := "standins"
	if m.HostDriver {
		gpus = "host-driver"
	}
	// Not under ctx: the script ends the box and removes its cgroup when its input ends,
	// even if this process is killed.
	box := exec.CommandContext(context.WithoutCancel(ctx), "sh", m.file("box/run.sh"))
	box.Env = append(os.Environ(), "DIR="+m.dir, "TREE="+layers, "GPUS="+gpus,
		"CGROUP="+filepath.Join(parent, filepath.Base(m.dir)))
	box.SysProcAttr = &syscall.SysProcAttr{
		Setsid: true, Unshareflags: unix.CLONE_NEWNS, Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWUTS,
	}
	if m.input, err = box.StdinPipe(); err != nil {
		return err
	}
	if err := m.launch(box); err != nil {
		return fmt.Errorf("a box needs root: %w", err)
	}
	listener, err := m.listen(ctx)
	if err != nil {
		return err
	}
	go func() {
		<-m.ended
		_ = listener.Close()
	}()
	go forwardSSH(listener, fmt.Sprintf("/proc/%d/ns/net", box.Process.Pid))
	return nil
}

// forwardSSH passes each connection on to port 22 in a network namespace.
func forwardSSH(listener net.Listener, namespace string) {
	for {
		outer, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer outer.Close()
			dialed := make(chan net.Conn)
			go func() { dialed <- dialSSH(namespace) }()
			if inner := <-dialed; inner != nil {
				go func() {
					_, _ = io.Copy(inner, outer)
					_ = inner.Close()
				}()
				_, _ = io.Copy(outer, inner)
			}
		}()
	}
}

// dialSSH returns nil if nothing listens. It leaves its thread in the namespace, so the thread ends with the goroutine.
func dialSSH(namespace string) net.Conn {
	runtime.LockOSThread()
	file, err := os.Open(namespace)
	if err != nil {
		return nil
	}
	defer file.Close()
	if unix.Setns(int(file.Fd()), unix.CLONE_NEWNET) != nil {
		return nil
	}
	conn, _ := new(net.Dialer).DialContext(context.Background(), "tcp4", "127.0.0.1:22")
	return conn
}
