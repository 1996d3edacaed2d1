package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

const (
	watchInterval = 2 * time.Second
	shownHolders  = 6 // of one GPU; a data loader has dozens
)

func statusCommand() *cobra.Command {
	cmd := report("status", "Show each GPU: whose it is, until when, and what holds it", fromDaemon((*api.Client).GetStatus),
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
	const row = "%-3s %s %12s %4s  %s %s"
	if len(status.GPUs) == 0 {
		fmt.Fprintln(out, "No NVIDIA GPU was found. Any that appears will be closed to logins.")
	} else {
		fmt.Fprintln(out, colours.paint(bold, fmt.Sprintf(row, "GPU", fit("MODEL", 18), "MEMORY", "LOAD", fit("WHOSE", 25), "UNTIL")))
	}
	for _, g := range status.GPUs {
		whose, until := owner(g), ""
		if len(g.Claims) > 0 {
			until = when.Brief(g.Claims[0].Until)
		}
		line := fmt.Sprintf(row, fmt.Sprint(g.Index), fit(strings.TrimPrefix(g.Model, "NVIDIA "), 18), memory(g.Load), load(g.Load), fit(whose, 25), until)
		fmt.Fprintln(out, colours.paint(stateColours[g.State], strings.TrimRight(line, " ")))
		for _, c := range g.Claims[min(1, len(g.Claims)):] {
			fmt.Fprintf(out, row+"\n", "", fit("", 18), "", "", fit(claimant(c), 25), when.Brief(c.Until))
		}
		printHolders(out, g.Holders, colours)
	}
	if len(status.Queue) > 0 {
		fmt.Fprintln(out, "\n"+colours.paint(bold, "QUEUE"))
	}
	for _, b := range status.Queue {
		starts := "starts by " + when.Brief(b.Start)
		if len(b.GPUs) == 0 {
			starts = "has no room yet"
		} else if b.Estimate {
			starts = "may start at about " + when.Brief(b.Start)
		}
		printWrapped(out, fmt.Sprintf("%-4d", b.Position), fmt.Sprintf("%s wants %s, and %s", b.Whose(), count(b.Count, "GPU"), starts))
	}
	for _, warning := range status.Warnings {
		printWrapped(out, "warning: ", warning)
	}
}

var stateColours = map[api.GPUState]colour{
	api.GPUFree: green, api.GPUUnmanaged: green, api.GPUHeld: yellow, api.GPUPending: yellow, api.GPUMaintenance: yellow, api.GPUStuck: red,
}

func owner(g api.GPUStatus) string {
	switch g.State {
	case api.GPUUnmanaged:
		return "open to all"
	case api.GPUAssigned:
		return api.Text(strings.Join(g.Services, ", ")).String()
	case api.GPUHeld:
		if i := slices.IndexFunc(g.Holders, func(h api.Holder) bool { return h.Computes }); i >= 0 {
			return "used by " + g.Holders[i].Unit.String()
		}
		return "nobody's, but held"
	case api.GPUStuck:
		return "STUCK"
	case api.GPUPending:
		return "waiting: " + claimant(g.Claims[0])
	case api.GPUClaimed:
		return claimant(g.Claims[0])
	default:
		return string(g.State)
	}
}

func claimant(c api.Claim) string {
	if c.Job != 0 {
		return fmt.Sprintf("%s, job %d", c.User, c.Job)
	}
	return fmt.Sprintf("%s, booking %d", c.User, c.Booking)
}

func memory(l api.Load) string {
	if l.MemoryUsedMiB == nil || l.MemoryTotalMiB == nil {
		return "-"
	}
	return fmt.Sprintf("%.1f/%.0fG", float64(*l.MemoryUsedMiB)/1024, float64(*l.MemoryTotalMiB)/1024)
}

func load(l api.Load) string {
	if l.Percent == nil {
		return "-"
	}
	return fmt.Sprintf("%d%%", *l.Percent)
}

// printHolders puts those without a claim first, and folds a process's like, and their memory, into its line.
func printHolders(out io.Writer, holders []api.Holder, colours palette) {
	var kinds []api.Holder
	alike, mib := map[api.Holder]int{}, map[api.Holder]int{}
	kindOf := func(h api.Holder) api.Holder {
		h.PID, h.Due, h.MemoryMiB = 0, time.Time{}, 0
		return h
	}
	for _, unclaimed := range []bool{true, false} {
		for _, h := range slices.DeleteFunc(slices.Clone(holders), func(h api.Holder) bool { return h.Standing.Unclaimed() != unclaimed }) {
			mib[kindOf(h)] += h.MemoryMiB
			if alike[kindOf(h)]++; alike[kindOf(h)] == 1 {
				kinds = append(kinds, h)
			}
		}
	}
	for _, h := range kinds[:min(len(kinds), shownHolders)] {
		text, paint := fmt.Sprintf("%d %s (%s)", h.PID, h.Name, h.User), plainColour
		if more := alike[kindOf(h)] - 1; more > 0 {
			text += fmt.Sprintf(" and %d like it", more)
		}
		if h.Container != "" && h.Standing != api.Container {
			text += fmt.Sprintf(" in container %.12s", h.Container)
		}
		if used := mib[kindOf(h)]; used > 0 {
			text += fmt.Sprintf(", %.1fG", float64(used)/1024)
		}
		switch {
		case h.Standing == api.Container:
			text, paint = fmt.Sprintf("%s: CONTAINER %.12s, with no owner; %s", text, h.Container, h.Fate()), red
		case h.Standing.Unclaimed():
			text, paint = fmt.Sprintf("%s: %s; %s", text, strings.ToUpper(string(h.Standing)), h.Fate()), red
		case h.Standing != api.Owner && h.Standing != api.InJob:
			text += ": " + string(h.Standing)
		}
		for _, line := range wrap("      ", text) {
			fmt.Fprintln(out, colours.paint(paint, line))
		}
	}
	if len(kinds) > shownHolders {
		fmt.Fprintln(out, "      and others; --json lists all")
	}
}
