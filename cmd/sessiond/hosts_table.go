package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/cmd/sessiond/internal/hosts"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// What a host can add to the table.
const (
	shownModels   = 16
	shownUsers    = 4
	shownProblems = 3
)

// hostsTable has a row for each model of GPU in each host. Its widths are fixed, since rows are printed as they come.
type hostsTable struct {
	out       io.Writer
	hostWidth int
	colours   palette
}

func newHostsTable(out io.Writer, list hosts.List, colours palette) hostsTable {
	t := hostsTable{out, len("HOST"), colours}
	for _, host := range list {
		t.hostWidth = max(t.hostWidth, len(host))
	}
	t.line(bold, "HOST", hostsRow, "FREE", "MODEL", "MEMORY", "QUEUE", "BUSY UNTIL", "USED BY")
	return t
}

const hostsRow = "%-8s %-22s %6s %5s  %-16s %s"

func (t hostsTable) line(c colour, host hosts.Name, format string, args ...any) {
	text := fmt.Sprintf("%-*s  %s", t.hostWidth, host, fmt.Sprintf(format, args...))
	fmt.Fprintln(t.out, t.colours.paint(c, strings.TrimRight(text, " ")))
}

func (t hostsTable) print(a hosts.Answer) {
	if a.Status == nil {
		t.line(red, a.Host, "error: %s", a.Error)
		return
	}
	models, queue := groupByModel(a.Status.GPUs), fmt.Sprint(len(a.Status.Queue))
	if a.Status.Mode == "slurm" {
		queue = "Slurm" // which has the queue
	}
	if models == nil {
		t.line(plainColour, a.Host, "has no GPU")
	}
	for _, m := range models[:min(len(models), shownModels)] {
		paint, until, size := green, "", "-"
		if m.free == 0 {
			paint, until = plainColour, claimEnd(api.Claim{Until: m.firstEnd, NoTimeLimit: m.endless == m.total})
		}
		if m.memoryMiB > 0 {
			size = fmt.Sprintf("%.0fG", float64(m.memoryMiB)/1024)
		}
		t.line(paint, a.Host, hostsRow, fmt.Sprintf("%d of %d", m.free, m.total), m.name, size, queue, until,
			strings.Join(firstOf(slices.Sorted(maps.Keys(m.users)), shownUsers), ", "))
		queue = "" // a host has one
	}
	if more := len(models) - shownModels; more > 0 {
		t.line(plainColour, a.Host, "and %d more models; --json lists all", more)
	}
	for _, problem := range firstOf(a.Status.Problems, shownProblems) {
		t.line(red, a.Host, "problem: %.200s", api.Text(problem))
	}
}

func firstOf(list []string, most int) []string {
	if len(list) <= most {
		return list
	}
	return append(slices.Clone(list[:most]), fmt.Sprintf("and %d more", len(list)-most))
}

// modelGroup is a host's GPUs of one model and size. Its texts are escaped.
type modelGroup struct {
	name        string
	memoryMiB   int
	free, total int
	endless     int // how many have a job without a time limit
	firstEnd    time.Time
	users       map[string]bool
}

func groupByModel(gpus []api.GPUStatus) (groups []*modelGroup) {
	for _, g := range gpus {
		name, size := modelAndProfile(g.GPU), g.MemoryMiB
		if size == 0 && g.MemoryTotalMiB != nil { // older versions give only this
			size = *g.MemoryTotalMiB
		}
		at := slices.IndexFunc(groups, func(m *modelGroup) bool { return m.name == name && m.memoryMiB == size })
		if at < 0 {
			at, groups = len(groups), append(groups, &modelGroup{name: name, memoryMiB: size, users: map[string]bool{}})
		}
		groups[at].add(g)
	}
	return groups
}

// modelAndProfile cuts the model and not the profile, which is what tells the parts of a card apart.
func modelAndProfile(g api.GPU) string {
	const width = 22
	profile := strings.TrimRight(fmt.Sprintf(" %.12s", api.Text(g.Part.Profile)), " ")
	model := api.Text(shortModel(g.Model))
	return fmt.Sprintf("%.*s%s", width-len([]rune(profile)), model, profile)
}

func (m *modelGroup) add(g api.GPUStatus) {
	m.total++
	if g.State == api.GPUFree {
		m.free++
	}
	for _, user := range occupants(g) {
		m.users[fmt.Sprintf("%.32s", api.Text(user))] = true
	}
	if slices.ContainsFunc(g.Claims, func(c api.Claim) bool { return c.NoTimeLimit }) {
		m.endless++
	}
	if end := lastEnd(g.Claims); !end.IsZero() && (m.firstEnd.IsZero() || end.Before(m.firstEnd)) {
		m.firstEnd = end
	}
}

// occupants says who or what keeps a GPU from being free.
func occupants(g api.GPUStatus) (users []string) {
	switch g.State {
	case api.GPUFree:
		return nil
	case api.GPUUnmanaged:
		return []string{"(open to all)"}
	case api.GPUAssigned:
		users = g.Services
	case api.GPUClaimed, api.GPUPending:
		for _, claim := range g.Claims {
			users = append(users, claim.User)
		}
	case api.GPUHeld:
		for _, holder := range g.Holders {
			if holder.Standing != api.Service || holder.Computes {
				users = append(users, cmp.Or(string(holder.Unit), holder.User))
			}
		}
	default: // maintenance, stuck, or a later version's
	}
	if users == nil {
		return []string{"(" + string(g.State) + ")"}
	}
	return users
}

// lastEnd is when the jobs or the booking on a GPU have all ended, or zero if that is not known.
func lastEnd(claims []api.Claim) (last time.Time) {
	for _, claim := range claims {
		if claim.Until.IsZero() {
			return time.Time{}
		} else if claim.Until.After(last) {
			last = claim.Until
		}
	}
	return last
}
