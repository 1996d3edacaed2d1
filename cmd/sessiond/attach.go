package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

const attachName = "attach"

// As env(1) has them, so that they can be told from the command's own.
const (
	exitAttachFailed = 125
	exitCannotRun    = 126
	exitNotFound     = 127
)

func attachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   attachName + " [JOB] [-- COMMAND...]",
		Short: "Run a shell or a command inside your job",
		Long: "Run a shell or a command inside one of your jobs on this node, with its GPUs. It ends when the job ends.\n" +
			"Without JOB, that is $SLURM_JOB_ID if it is set, or else the job that you chose, or else the newest.",
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		job, command := args, []string(nil)
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			job, command = args[:dash], args[dash:]
		}
		if len(job) > 1 || len(job) == 1 && !slurm.IsJobName(job[0]) {
			return errors.New("give at most a job's number, and put -- before the command")
		}
		return attach(cmd.Context(), cmp.Or(strings.Join(job, ""), os.Getenv("SLURM_JOB_ID")), command)
	}
	return cmd
}

// attach has this process moved into the job, and becomes the command. So the terminal,
// signals and the exit status need no relay. It returns only if it fails.
func attach(ctx context.Context, job string, command []string) error {
	interactive := len(command) == 0
	if interactive {
		command = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
	}
	path, err := exec.LookPath(command[0])
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitError{err, exitNotFound}
	} else if err != nil {
		return exitError{err, exitCannotRun}
	}
	placement, err := enterJob(ctx, job)
	if err != nil {
		return exitError{err, exitAttachFailed}
	}

	lines := placement.Notes
	if interactive {
		lines = api.Decision{Placement: placement, Open: gpu.Reachable(placement.GPUs)}.Message("shell")
	}
	for _, line := range lines {
		fmt.Fprintln(os.Stderr, line)
	}
	// CUDA numbers the job's GPUs from 0, so a value from outside would pick the wrong ones.
	err = os.Unsetenv("CUDA_VISIBLE_DEVICES")
	for _, variable := range placement.Env {
		name, value, _ := strings.Cut(variable, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err == nil {
		err = syscall.Exec(path, command, os.Environ())
	}
	return exitError{fmt.Errorf("%s: %w", path, err), exitCannotRun}
}

func enterJob(ctx context.Context, name string) (placement api.Placement, err error) {
	var job api.JobID
	if name != "" {
		if job, err = slurm.ResolveJob(ctx, name); err != nil {
			return placement, err
		}
	}
	return ask(ctx, func(client *api.Client, ctx context.Context) (api.Placement, error) { return client.Attach(ctx, job) })
}
