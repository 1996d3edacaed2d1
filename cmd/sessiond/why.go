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
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/why"
)

func whyCommand() *cobra.Command {
	const short = "Explain which GPUs you can open, why, and how to get one"
	cmd := report("why [PID|USER]", short, askWhy, printExplanation)
	cmd.Long = short + ".\n" +
		"Without an argument, it is about this shell. With a PID, it is about that\n" +
		"process, even one that was killed. With a USER, it is about their newest login.\n" +
		"Only root may ask about other users."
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
		gpus := gpuPolicy().Find().GPUs()
		open := api.Decision{Placement: api.Placement{GPUs: gpus}, Open: gpu.Reachable(gpus)}.GPUs()
		err = fmt.Errorf("this shell %s. The reason is not known, because %w", canOpen(open), err)
	}
	if len(args) == 0 {
		explanation.Puzzles = append(explanation.Puzzles, renderGroupNotes()...)
	}
	return explanation, err
}

func canOpen(gpus api.Indexes) string {
	if len(gpus) == 0 {
		return "cannot open any GPU"
	}
	return "can open " + gpus.Phrase()
}

func printExplanation(out io.Writer, e api.Explanation) {
	if e.GPUs != nil {
		printWrapped(out, "", fmt.Sprintf("%s %s.", e.Subject, canOpen(*e.GPUs)))
	} else if e.Rule != "" {
		printWrapped(out, "", e.Subject+" could not be checked, so this answer comes from the policy alone.")
	}
	if e.Rule != "" {
		printWrapped(out, "Reason: ", e.Reason+".")
	} else {
		printWrapped(out, "", fmt.Sprintf("%s: %s.", e.Subject, e.Reason))
	}
	advice := "To get a GPU:"
	for _, note := range e.Puzzles {
		printWrapped(out, "Note: ", note.Text)
		if note.Kind == why.NotYet {
			advice = "There is no need to book again. To ask for another GPU now:"
		}
	}
	for _, k := range e.Kills {
		printWrapped(out, "Killed: ", fmt.Sprintf("process %d (%s) was sent %s at %s: %s.",
			k.PID, k.Name, k.Signal, when.Format(k.Time), k.Reason))
	}
	if e.Command != "" {
		fmt.Fprintln(out, advice, e.Command)
	}
}
