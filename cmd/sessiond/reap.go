package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func reapCommand() *cobra.Command {
	var dryRun bool
	const short = "Check now for processes that use a GPU without a job or a booking"
	cmd := report("reap", short, func(ctx context.Context, _ []string) (api.Pass, error) {
		return askWith(ctx, (*api.Client).Reap, dryRun)
	}, printPass)
	cmd.Long = short + ".\nThey are reported, warned or killed, as the policy says. Only root may run this."
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only show what would be done")
	return cmd
}

func printPass(out io.Writer, pass api.Pass) {
	if len(pass.Strays) == 0 {
		fmt.Fprintln(out, "No process is using a GPU without a job or a booking.")
		return
	}
	if pass.DryRun {
		fmt.Fprintln(out, "Nothing was done. Without --dry-run, this would be the result:")
	}
	for _, h := range pass.Strays {
		var why string
		switch h.Standing {
		case api.Overrun:
			why = "is still running after its booking ended"
		case api.Container:
			why = "has no owner"
		default:
			why = "has no job or booking"
		}
		printWrapped(out, fmt.Sprintf("GPU %d: ", h.GPU), fmt.Sprintf("%s %s; %s.", h.Phrase(), why, h.Fate()))
	}
}
