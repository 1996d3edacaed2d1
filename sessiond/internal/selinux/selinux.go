// Package selinux loads the product's policy module, and starts trial logins in sshd's domain.
package selinux

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/etc"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
)

const (
	// moduleFile is a copy of the module that is loaded. semodule names a module after its file.
	moduleFile = api.StateDir + "/sessiond.cil"
	labelName  = "security.selinux"
	sshd       = "/usr/sbin/sshd"
)

// Enabled reports whether the kernel has SELinux on. Permissive counts, since one command makes it enforcing.
func Enabled() bool {
	_, err := os.Stat("/sys/fs/selinux/enforce")
	return err == nil
}

// Loaded reports whether this version's module is in the running policy.
func Loaded() (bool, error) {
	if installed, _ := os.ReadFile(moduleFile); string(installed) != etc.SELinuxModule {
		return false, nil
	}
	// The kernel accepts only a context whose type it knows.
	err := os.WriteFile("/sys/fs/selinux/context", []byte("system_u:object_r:sessiond_var_lib_t:s0"), 0)
	if errors.Is(err, unix.EINVAL) {
		return false, nil
	}
	return err == nil, err
}

// Load installs the module, and labels the state directory by it. That takes as long as the policy takes to compile.
func Load(ctx context.Context) error {
	dir, err := os.MkdirTemp("/tmp", "sessiond-") // semodule's own domain may read there, and in few other places
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	source := filepath.Join(dir, filepath.Base(moduleFile))
	if err := os.WriteFile(source, []byte(etc.SELinuxModule), 0o600); err != nil {
		return err
	}
	if err := run(ctx, "semodule", "--install", source); err != nil {
		return err
	}
	if err := durable.Replace(moduleFile, []byte(etc.SELinuxModule), 0o644); err != nil {
		return err
	}
	return relabel(ctx)
}

// Remove undoes Load, if that was done.
func Remove(ctx context.Context) error {
	if err := os.Remove(moduleFile); errors.Is(err, fs.ErrNotExist) || !Enabled() {
		return nil
	}
	return errors.Join(run(ctx, "semodule", "--remove", "sessiond"), relabel(ctx))
}

// relabel leaves out the probe nodes: restorecon may not change their labels, and no answer depends on those.
func relabel(ctx context.Context) error {
	return run(ctx, "find", api.StateDir, "!", "-type", "c", "-exec", "restorecon", "{}", "+")
}

func run(ctx context.Context, name string, args ...string) error {
	if out, err := exec.CommandContext(ctx, name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("setting up SELinux, which takes policycoreutils: %s: %w: %s", name, err, out)
	}
	return nil
}

// LikeSSHD copies a program and gives the copy sshd's label, so that systemd starts it in sshd's domain.
// The caller removes the copy.
func LikeSSHD(program string) (path string, err error) {
	label := make([]byte, 256)
	length, err := unix.Getxattr(sshd, labelName, label)
	if err != nil {
		return "", fmt.Errorf("reading the SELinux label of %s: %w", sshd, err)
	}
	content, err := os.ReadFile(program)
	if err != nil {
		return "", err
	}
	path = filepath.Join(api.StateDir, fmt.Sprint("trial-", os.Getpid()))
	if err = os.WriteFile(path, content, 0o700); err == nil {
		err = unix.Setxattr(path, labelName, label[:length], 0)
	}
	if err != nil {
		_ = os.Remove(path) // it may not have been made
	}
	return path, err
}
