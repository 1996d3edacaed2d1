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
		Short: "Run a shell or a command inside your Slurm job",
		Long: "Run a shell or a command inside one of your Slurm jobs on this node, with the\n" +
			"job's GPUs. The shell or command ends when the job ends.\n" +
			"Without JOB, it uses $SLURM_JOB_ID if that is set, or else the job that you\n" +
			`chose with "sessiond job use", or else your newest job.`,
		Example: "  sessiond attach\n  sessiond attach 1234 -- nvidia-smi",
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		job, command := args, []string(nil)
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			job, command = args[:dash], args[dash:]
		}
		if len(job) > 1 || len(job) == 1 && !slurm.IsJobName(job[0]) {
			return errors.New("put -- before the command, like this: sessiond attach [JOB] -- COMMAND")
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
			decision := api.Decision{Placement: placement, Open: gpu.Reachable(placement.GPUs)}
			printLines(os.Stderr, decision.Message("shell"))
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
