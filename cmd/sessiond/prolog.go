package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

func taskPrologCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "task-prolog", Short: "Hide the GPUs from a task that was given none (for TaskProlog)", Args: cobra.NoArgs}
	uuids := cmd.Flags().Bool("uuids", false, "name a GPU job's cards by UUID")
	cmd.RunE = action(func(context.Context, []string) error {
		if value, change := slurm.VisibleDevices(os.Getenv, *uuids); change {
			fmt.Println("export CUDA_VISIBLE_DEVICES=" + value)
		}
		return nil
	})
	return cmd
}
