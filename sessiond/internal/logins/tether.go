package logins

// // cgo builds tether.c.
import "C"

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// startTether leaves a process in a login's scope. The login is about to leave for its job, and the
// scope would end for want of processes; logind could then do nothing to the login.
func startTether(login *process.Handle, scope gate.Scope) error {
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{"sessiond", "tether"}, Env: []string{},
		ExtraFiles: []*os.File{login.PIDFD}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting the process that keeps the login in loginctl: %w", err)
	}
	defer func() { go collect(cmd) }() // until then its number cannot become another's
	if err := scope.Add(cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill()
		return fmt.Errorf("moving a process into %s: %w", scope.Name, err)
	}
	return nil
}

// collect waits for a child by its pidfd first, since Wait alone would keep a thread for each login.
func collect(cmd *exec.Cmd) {
	if child, err := process.Open(cmd.Process.Pid); err == nil {
		child.Wait()
		child.Close()
	}
	_ = cmd.Wait()
}
