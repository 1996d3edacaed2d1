package doctor

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/front"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/probe"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/units"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

func checkDocker(ctx context.Context) []Finding {
	const fix = "sudo sessiond enable --docker"
	at := api.Source{File: front.PublicSocket}
	if !front.Installed() {
		return nil
	}
	if !front.Enabled() {
		return found(Warn, at, fix, "Docker is installed, and its containers can open every GPU")
	}
	if inserted, err := front.Inserted(); err != nil {
		return unknown(err)
	} else if !inserted {
		return found(Fail, at, fix, "the proxy is not on Docker's socket, so new containers can open every GPU")
	}
	if err := front.CheckDriver(ctx); err != nil {
		return found(Fail, at,
			"change Docker as described, or turn the proxy off: sudo sessiond enable --docker=false", "%v", err)
	}
	if !front.DropInIsCurrent() {
		return found(Warn, api.Source{File: front.DropIn}, fix,
			"a drop-in of docker.socket is missing or changed, so a container that is created while docker.socket "+
				"restarts can open every GPU")
	}
	return nil
}

// outsider is a user's process that is outside every user's slice and every job.
type outsider struct {
	pid   int
	user  string
	place process.Place
}

// checkOutsiders finds the services that run users' code without PAM, by the processes that they have now.
func (m machine) checkOutsiders(ctx context.Context) (findings []Finding) {
	if os.Geteuid() != 0 {
		return found(Unknown, api.Source{}, "sudo sessiond doctor", "only root can check other users' processes")
	}
	byUnit, err := m.outsiders(ctx)
	if err != nil {
		return unknown(err)
	}
	for _, unit := range slices.Sorted(maps.Keys(byUnit)) {
		first := byUnit[unit]
		open, err := probe.Cgroup(ctx, m.inventory, first.place.DevicesDir())
		if place, _ := process.PlaceOf(first.pid); place != first.place { // it has ended, or has been placed
			continue
		}
		if err != nil {
			findings = append(findings, unknown(err)...)
		}
		managed := slices.DeleteFunc(open, func(index int) bool {
			return slices.ContainsFunc(m.inventory.Select(false), func(c gpu.Card) bool { return c.Index == index })
		})
		if len(managed) > 0 {
			findings = append(findings, found(Warn, api.Source{File: policy.File}, m.howToConfine(unit),
				"%s's process %d runs in %s, outside the user's slice, and can open %s",
				first.user, first.pid, unit, managed.Phrase())...)
		}
	}
	return findings
}

// outsiders returns one for each unit that has any.
func (m machine) outsiders(ctx context.Context) (map[string]outsider, error) {
	procs, err := procfs.AllProcs()
	byUnit, account := map[string]outsider{}, holders.LookUpAccounts(ctx, m.policy)
	for _, proc := range procs {
		uid, _, uidErr := process.UIDs(proc.PID)
		place, placeErr := process.PlaceOf(proc.PID)
		if _, inSlice := place.User(); uidErr != nil || placeErr != nil || inSlice || units.IsSystemAccount(uid) {
			continue
		}
		if _, seen := byUnit[place.Leaf()]; seen || place.Container() != "" ||
			units.Exempt(m.policy, place) || units.Assigned(m.policy, place) != "" {
			continue
		}
		if _, inJob := slurm.JobOf(proc.PID, place); !inJob && !account(uid).Exempt {
			byUnit[place.Leaf()] = outsider{proc.PID, account(uid).Name, place}
		}
	}
	return byUnit, err
}

func (m machine) howToConfine(unit string) string {
	listed := m.policy.Login.ConfineUnits
	if slices.Contains(listed, unit) {
		return "sudo sessiond policy reload"
	}
	var quoted []string
	for _, name := range append(slices.Clone(listed), unit) {
		quoted = append(quoted, fmt.Sprintf("%q", name))
	}
	line := "confine_units = [" + strings.Join(quoted, ", ") + "]"
	if _, err := policy.Parse(policy.File, []byte("login."+line)); err != nil { // as for sshd, or a scope
		return "that unit cannot be confined; end the process, or have its user log in again"
	}
	return "under [login] set " + line + ", and run: sudo sessiond policy reload"
}
