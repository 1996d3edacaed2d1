package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

func taskPrologCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "task-prolog",
		Short: "Hide the GPUs from a task that has none (for Slurm's TaskProlog)",
		Args:  cobra.NoArgs,
	}
	uuids := cmd.Flags().Bool("uuids", false, "for a task that has GPUs, list them by UUID instead of by number")
	cmd.RunE = action(func(context.Context, []string) error {
		for _, variable := range slurm.TaskVariables(os.Getenv, *uuids) {
			fmt.Println("export", variable)
		}
		return nil
	})
	return cmd
}
