package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

const (
	modelWidth, memoryWidth, whoseWidth = 18, 12, 21 // which leaves 16 columns for an end in another year
	shownHolders                        = 6          // of one GPU; a data loader has dozens
)

var stateColours = map[api.GPUState]colour{
	api.GPUFree: green, api.GPUUnmanaged: green, api.GPUStuck: red,
	api.GPUHeld: yellow, api.GPUPending: yellow, api.GPUMaintenance: yellow, api.GPUUnavailable: yellow,
}

// statusRow is one row of the table.
type statusRow struct{ index, model, memory, load, whose, until string }

// print never cuts a name or a number from WHOSE or UNTIL. What does not fit goes on further lines.
func (r statusRow) print(out io.Writer, colours palette, c colour) {
	// The model gets the room that the memory leaves, so that a profile such as 1c.3g.40gb is whole.
	model := fit(r.model, modelWidth+max(0, memoryWidth-len(r.memory)-1))
	lead := fmt.Sprintf("%-3s %s %*s %4s  ", r.index, model, modelWidth+memoryWidth-len(model), r.memory, r.load)
	lines := []string{lead + fmt.Sprintf("%-*s %s", whoseWidth, r.whose, r.until)}
	if len(strings.TrimRight(lines[0], " ")) > columns {
		lines = wrap(lead, r.whose)
		if r.until != "" {
			lines = append(lines, fmt.Sprintf("%*s", columns, r.until))
		}
	}
	for _, line := range lines {
		fmt.Fprintln(out, colours.paint(c, strings.TrimRight(line, " ")))
	}
}

func printGPUs(out io.Writer, gpus []api.GPUStatus, colours palette) {
	statusRow{"GPU", "MODEL", "MEMORY", "LOAD", "WHOSE", "UNTIL"}.print(out, colours, bold)
	for i, g := range gpus {
		row := statusRow{fmt.Sprint(g.Index), shortModel(g.Model), memory(g.Load), load(g.Load), owner(g), ""}
		if g.IsPart() {
			if i == 0 || gpus[i-1].Bus != g.Bus {
				printWrapped(out, "    ", fmt.Sprintf("Card %d (%s) is split into:", g.Part.Card, row.model))
			}
			row.model = partName(g.GPU)
		}
		if len(g.Claims) > 0 {
			row.until = claimEnd(g.Claims[0])
		}
		row.print(out, colours, stateColours[g.State])
		for _, c := range g.Claims[min(1, len(g.Claims)):] {
			statusRow{whose: claimant(c), until: claimEnd(c)}.print(out, colours, plainColour)
		}
		printHolders(out, g.Holders, colours)
	}
	if slices.ContainsFunc(gpus, func(g api.GPUStatus) bool { return slices.ContainsFunc(g.Claims, endIsUnknown) }) {
		printWrapped(out, "note: ", `a job's end is "unknown" when squeue gives no answer for it in time`)
	}
}

func shortModel(model string) string {
	for _, prefix := range []string{"NVIDIA ", "AMD ", "Instinct "} {
		model = strings.TrimPrefix(model, prefix)
	}
	return model
}

// partName has both the names that "sessiond book" takes for a part: one for --gpu-ids, and one for --model.
func partName(g api.GPU) string {
	name := " " + g.Part.Place()
	if g.Vendor == api.NVIDIA {
		name += " MIG"
	}
	return name + " " + g.Part.Profile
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
		return "not booked; in use by " + strings.Join(usersOf(g.Holders), ", ")
	case api.GPUStuck:
		return "STUCK: a killed process is still there"
	case api.GPUPending:
		return claimant(g.Claims[0]) + ", waiting"
	case api.GPUClaimed:
		return claimant(g.Claims[0])
	default:
		return string(g.State)
	}
}

func usersOf(holders []api.Holder) (users []string) {
	for _, h := range holders {
		if h.Standing != api.Service && !slices.Contains(users, h.User) {
			users = append(users, h.User)
		}
	}
	return users
}

func endIsUnknown(c api.Claim) bool { return c.Until.IsZero() && !c.NoTimeLimit }

func claimEnd(c api.Claim) string {
	switch {
	case c.NoTimeLimit:
		return "no time limit"
	case endIsUnknown(c):
		return "unknown"
	}
	return when.Brief(c.Until)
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

// printHolders lists first the processes that have no right to the GPU. Those that differ only in pid share a line.
func printHolders(out io.Writer, holders []api.Holder, colours palette) {
	var kinds []api.Holder
	alike, mib := map[api.Holder]int{}, map[api.Holder]int{}
	kindOf := func(h api.Holder) api.Holder {
		h.PID, h.Due, h.MemoryMiB = 0, time.Time{}, 0
		return h
	}
	for _, unclaimed := range []bool{true, false} {
		for _, h := range holders {
			if h.Standing.Unclaimed() != unclaimed {
				continue
			}
			mib[kindOf(h)] += h.MemoryMiB
			if alike[kindOf(h)]++; alike[kindOf(h)] == 1 {
				kinds = append(kinds, h)
			}
		}
	}
	for _, h := range kinds[:min(len(kinds), shownHolders)] {
		text, paint := fmt.Sprintf("%d %s (%s)", h.PID, h.Name, h.User), plainColour
		if more := alike[kindOf(h)] - 1; more > 0 {
			text += fmt.Sprintf(" and %d more like it", more)
		}
		if h.Container != "" {
			text += fmt.Sprintf(" in container %.12s", h.Container)
		}
		if used := mib[kindOf(h)]; used > 0 {
			text += fmt.Sprintf(", %.1fG", float64(used)/1024)
		}
		if remark := standingRemarks[h.Standing]; remark != "" {
			text += ": " + remark
		}
		if h.Standing.Unclaimed() {
			text, paint = text+"; "+h.Fate(), red
		}
		for _, line := range wrap("      ", text) {
			fmt.Fprintln(out, colours.paint(paint, line))
		}
	}
	if len(kinds) > shownHolders {
		fmt.Fprintln(out, "      and more processes; to list them all: sessiond status --json")
	}
}

var standingRemarks = map[api.Standing]string{
	api.Service:   "service",
	api.Exempted:  "exempt user",
	api.Exiting:   "exiting",
	api.Overrun:   "OVERRUN (its booking has ended)",
	api.Container: "CONTAINER with no owner",
	api.Stray:     "STRAY (no job or booking)",
}
