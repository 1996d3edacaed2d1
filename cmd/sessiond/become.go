package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// As env(1) has them, so that they can be told from the command's own.
const (
	exitOwnFailure = 125
	exitCannotRun  = 126
	exitNotFound   = 127
)

func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return "", exitError{err, exitNotFound}
	}
	return path, withStatus(err, exitCannotRun)
}

// become has enter give this process its GPUs and some variables, and then turns into the command.
// So the terminal, signals and the exit status need no relay. It returns only if it fails.
func become(command []string, enter func() (env []string, err error)) error {
	path, err := findProgram(command[0])
	if err != nil {
		return err
	}
	env, err := enter()
	if err != nil {
		return withStatus(err, exitOwnFailure)
	}
	// CUDA and ROCm number the GPUs that they can open from 0, so a value from outside would pick the wrong ones.
	for _, name := range gpu.VisibilityVariables() {
		err = errors.Join(err, os.Unsetenv(name))
	}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err == nil {
		err = syscall.Exec(path, command, os.Environ())
	}
	if errors.Is(err, syscall.ENOEXEC) { // a script without "#!", which a shell would run
		err = syscall.Exec("/bin/sh", append([]string{"sh", path}, command[1:]...), os.Environ())
	}
	return exitError{fmt.Errorf("%s: %w", path, err), exitCannotRun}
}
