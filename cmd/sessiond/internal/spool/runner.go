package spool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
)

// As env(1) has them.
const (
	statusOwnFailure = 125
	statusCannotRun  = 126
	signalBase       = 128
)

// Run runs one command of the batch with its output in its log, and returns its exit status.
// Whoever makes the log is the only one to run it.
func (b Batch) Run(index int) (int, error) {
	log, err := os.OpenFile(b.Log(index), os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_EXCL, 0o600)
	if status, has := b.Status(index); has && errors.Is(err, fs.ErrExist) {
		return status, nil
	} else if err != nil {
		return statusOwnFailure, err
	}
	defer log.Close()
	stops := make(chan os.Signal, 1)
	signal.Notify(stops, syscall.SIGTERM) // systemd sends the command its own

	ended, copied := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(copied)
		CopyNotices(log, os.Getenv("SESSIOND_BOOKING"), ended)
	}()
	status, err := b.execute(index, log, stops)
	close(ended)
	<-copied
	if err != nil {
		fmt.Fprintln(log, "gpu-sessiond:", err)
	}
	return status, durable.WriteDocument(b.statusFile(index), status, 0o600)
}

func (b Batch) execute(index int, log *os.File, stops chan os.Signal) (int, error) {
	const stopped = "the run was stopped: it was released, or the machine is shutting down"
	spec, err := b.Spec()
	if err == nil {
		err = spec.adopt(index)
	}
	if err != nil {
		return statusOwnFailure, err
	} else if len(stops) > 0 {
		return signalBase + int(syscall.SIGTERM), errors.New(stopped)
	}
	// The shell finds the program as it did for the user, also a script without "#!", and then becomes it.
	command := exec.CommandContext(context.Background(), "/bin/sh",
		slices.Concat([]string{"-c", `exec "$@"`, "sh"}, spec.Commands[index-1])...)
	command.Stdout, command.Stderr = log, log
	if err := command.Run(); command.ProcessState == nil {
		return statusCannotRun, err
	}
	status := command.ProcessState.ExitCode()
	if wait := command.ProcessState.Sys().(syscall.WaitStatus); wait.Signaled() {
		status, err = signalBase+int(wait.Signal()), fmt.Errorf("the command was ended by a signal: %s", wait.Signal())
		time.Sleep(50 * time.Millisecond) // for this process's own
	}
	if len(stops) > 0 {
		err = errors.New(stopped)
	}
	return status, err
}

// adopt gives this process the directory, the environment and the rest that the user had.
func (s Spec) adopt(index int) error {
	if index < 1 || index > len(s.Commands) {
		return fmt.Errorf("there is no command %d", index)
	}
	ours := slices.DeleteFunc(os.Environ(), func(v string) bool { return !strings.HasPrefix(v, "SESSIOND_") })
	os.Clearenv()
	for _, variable := range slices.Concat(s.Env, ours, []string{"SESSIOND_INDEX=" + strconv.Itoa(index)}) {
		name, value, _ := strings.Cut(variable, "=")
		_ = os.Setenv(name, value) // fails only for a variable without a name
	}
	syscall.Umask(s.Umask)
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	files.Cur = min(s.OpenFiles, files.Max)
	return errors.Join(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files), os.Chdir(s.Dir))
}
