package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

const watchInterval = 2 * time.Second

func statusCommand() *cobra.Command {
	cmd := report("status", "Show who has each GPU, until when, and which processes use it",
		fromDaemon((*api.Client).GetStatus),
		func(out io.Writer, status api.Status) { printStatus(out, status, stdoutPalette()) })
	watching, once := cmd.Flags().Bool("watch", false, "show it again every 2 seconds"), cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*watching {
			return once(cmd, args)
		}
		asJSON, _ := cmd.Flags().GetBool("json") // report has defined it
		return withStatus(watchStatus(cmd.Context(), asJSON), exitFailed)
	}
	return cmd
}

// watchStatus goes on through a restart of the daemon. As JSON, each status is one line.
func watchStatus(ctx context.Context, asJSON bool) error {
	for ; ; time.Sleep(watchInterval) {
		var screen strings.Builder
		if !asJSON && stdoutIsScreen() {
			screen.WriteString("\x1b[H\x1b[2J")
		}
		switch status, err := ask(ctx, (*api.Client).GetStatus); {
		case err != nil && asJSON:
			fmt.Fprintln(os.Stderr, "sessiond:", err)
		case err != nil:
			fmt.Fprintln(&screen, "sessiond:", err)
		case asJSON:
			fmt.Fprintln(&screen, api.Encode(status))
		default:
			printStatus(&screen, status, stdoutPalette())
			for _, problem := range status.Problems {
				printWrapped(&screen, "problem: ", problem)
			}
			fmt.Fprintln(&screen, "\n"+when.Format(status.Time))
		}
		if _, err := os.Stdout.WriteString(screen.String()); err != nil {
			return err
		}
	}
}

func printStatus(out io.Writer, status api.Status, colours palette) {
	if len(status.GPUs) == 0 {
		fmt.Fprintln(out, "No GPU was found. If an NVIDIA GPU appears later, it will be closed to logins.")
		fmt.Fprintln(out, "To manage AMD GPUs too: sudo sessiond enable --amd")
	} else {
		printGPUs(out, status.GPUs, colours)
	}
	if len(status.Queue) > 0 {
		fmt.Fprintln(out, "\n"+colours.paint(bold, "QUEUE"))
	}
	for _, b := range status.Queue {
		starts := "starts by " + when.Brief(b.Start)
		if len(b.GPUs) == 0 {
			starts = "has no start time yet"
		} else if b.Estimate {
			starts = "may start at about " + when.Brief(b.Start)
		}
		printWrapped(out, fmt.Sprintf("%-4d", b.Position),
			fmt.Sprintf("%s wants %s, and %s", b.Whose(), count(b.Count, "GPU"), starts))
	}
	for _, warning := range status.Warnings {
		printWrapped(out, "warning: ", warning)
	}
}
