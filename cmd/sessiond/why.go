package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

func whyCommand() *cobra.Command {
	cmd := report("why [PID|USER]", "Say which GPUs this shell may open, why, and how to get one", askWhy, printExplanation)
	cmd.Args = cobra.MaximumNArgs(1)
	return cmd
}

func askWhy(ctx context.Context, args []string) (api.Explanation, error) {
	var question api.Question
	if len(args) > 0 {
		if pid, err := strconv.ParseUint(args[0], 10, 31); err == nil && pid > 0 {
			question.PID = int(pid)
		} else {
			question.User = args[0]
		}
	}
	explanation, err := askWith(ctx, (*api.Client).Explain, question)
	if len(args) == 0 && errors.Is(err, api.ErrNotRunning) { // the kernel still answers
		gpus := gpu.Find().GPUs()
		open := api.Decision{Placement: api.Placement{GPUs: gpus}, Open: gpu.Reachable(gpus)}.GPUs()
		err = fmt.Errorf("this shell may open %s. No more can be said, since %w", open.Phrase(), err)
	}
	return explanation, err
}

func printExplanation(out io.Writer, e api.Explanation) {
	if e.GPUs != nil {
		printWrapped(out, "", fmt.Sprintf("%s may open %s, says the kernel.", e.Subject, e.GPUs.Phrase()))
	} else if e.Rule != "" {
		printWrapped(out, "", e.Subject+" could not be put to the kernel.")
	}
	if e.Rule != "" {
		printWrapped(out, "Rule: ", fmt.Sprintf("%s: %s.", e.Rule, e.Reason))
	} else {
		printWrapped(out, "", fmt.Sprintf("%s: %s.", e.Subject, e.Reason))
	}
	for _, puzzle := range e.Puzzles {
		printWrapped(out, "Note: ", puzzle.Text)
	}
	for _, k := range e.Kills {
		printWrapped(out, "Kill: ", fmt.Sprintf("process %d (%s) was sent %s at %s: %s.", k.PID, k.Name, k.Signal, when.Format(k.Time), k.Reason))
	}
	if e.Command != "" {
		fmt.Fprintln(out, "To get a GPU:", e.Command)
	}
}
