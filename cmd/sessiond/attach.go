package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

const attachName = "attach"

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

func attach(ctx context.Context, job string, command []string) error {
	interactive := len(command) == 0
	if interactive {
		command = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
	}
	return become(command, func() ([]string, error) {
		placement, err := enterJob(ctx, job)
		if interactive && err == nil {
			printLines(os.Stderr, api.Decision{Placement: placement, Open: gpu.Reachable(placement.GPUs)}.Message("shell"))
		} else {
			printLines(os.Stderr, placement.Notes)
		}
		return placement.Env, err
	})
}

func enterJob(ctx context.Context, name string) (placement api.Placement, err error) {
	var job api.JobID
	if name != "" {
		if job, err = slurm.ResolveJob(ctx, name); err != nil {
			return placement, err
		}
	}
	return askWith(ctx, (*api.Client).Attach, job)
}
