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
	cmd := report("reap", "Make one pass over the processes that hold a GPU without a claim", func(ctx context.Context, _ []string) (api.Pass, error) {
		return askWith(ctx, (*api.Client).Reap, dryRun)
	}, printPass)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what it would do")
	return cmd
}

func printPass(out io.Writer, pass api.Pass) {
	if len(pass.Strays) == 0 {
		fmt.Fprintln(out, "No process holds a GPU without a claim.")
		return
	}
	if pass.DryRun {
		fmt.Fprintln(out, "Nothing was done. After a real pass, this is how things would stand:")
	}
	for _, h := range pass.Strays {
		printWrapped(out, fmt.Sprintf("GPU %d: ", h.GPU), fmt.Sprintf("%s, %s; %s.", h.Phrase(), h.Standing, h.Fate()))
	}
}
