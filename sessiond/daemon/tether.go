package daemon

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// A login that joins a job leaves its scope, which would end for want of processes, and logind could
// then do nothing to the login. A tether is a process that stays in the scope and passes signals on.

// TetherCommand is the subcommand that runs Tether.
const TetherCommand = "tether"

const tetheredFD = 3

func startTether(login *process.Handle, scope gate.Scope) error {
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{"sessiond", TetherCommand}, Env: []string{"GOMAXPROCS=1"},
		ExtraFiles: []*os.File{login.PIDFD}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting its tether: %w", err)
	}
	defer func() { go reap(cmd) }() // until then its number cannot become another's
	if err := scope.Add(cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill()
		return fmt.Errorf("moving its tether: %w", err)
	}
	return nil
}

// reap waits for a child by its pidfd first, since Wait alone would keep a thread for each login.
func reap(cmd *exec.Cmd) {
	if child, err := process.Open(cmd.Process.Pid); err == nil {
		child.Wait()
		child.Close()
	}
	_ = cmd.Wait()
}

// Tether passes signals to the login whose pidfd it inherited, until that ends.
func Tether() error {
	if err := unix.SetNonblock(tetheredFD, true); err != nil {
		return fmt.Errorf("the daemon starts this command itself: %w", err)
	}
	login := process.Handle{PIDFD: os.NewFile(tetheredFD, "pidfd")}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGTERM, unix.SIGHUP, unix.SIGINT)
	go func() {
		for received := range signals {
			_ = login.Signal(received.(unix.Signal)) // it may have ended
		}
	}()
	login.Wait()
	return nil
}
