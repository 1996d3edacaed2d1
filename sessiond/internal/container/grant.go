package container

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// grantsDir has a link for each slice that has been given GPUs, to the cgroup of the job or the run that they are of.
const grantsDir = "/run/sessiond/containers"

// LayFloor makes jobs' slices start with the GPUs closed, after systemd's next reload. Users' floor covers runs'.
func LayFloor() error { return gate.LayPrefixFloor(jobPrefix) }

// FloorIsCurrent reports whether LayFloor would change nothing.
func FloorIsCurrent() bool { return gate.PrefixFloorIsCurrent(jobPrefix) }

// Grant gives the slice of a job or a run a rule, for as long as a cgroup has processes.
func (o Origin) Grant(ctx context.Context, g *gate.Gate, rule gate.Rule, cgroup string) error {
	if err := os.MkdirAll(grantsDir, 0o755); err != nil {
		return err
	}
	if err := renameio.Symlink(filepath.Join(process.CgroupRoot, cgroup), o.link()); err != nil {
		return err
	}
	return g.SetSlice(ctx, o.Slice(), rule)
}

func (o Origin) link() string { return filepath.Join(grantsDir, o.Slice()) }

// Ended reports whether the origin's job or run is over. It is false where that cannot be told.
func (o Origin) Ended() bool {
	events, err := os.ReadFile(filepath.Join(o.link(), "cgroup.events"))
	return errors.Is(err, fs.ErrNotExist) || strings.Contains(string(events), "populated 0")
}

// Expire ends the grants of the jobs and runs that are over, and reports whether any others are left. A job's
// containers get the unclaimed rule. A run's are left to their user's rule, as is all that a run leaves behind.
func Expire(ctx context.Context, g *gate.Gate, inventory gpu.Inventory, unclaimed gate.Rule) (left bool, err error) {
	// A run's slice that is there without a rule has started again after a reboot, under the floor.
	rebooted := slices.DeleteFunc(running(), func(o Origin) bool { return o.Kind != Run || gate.HasRule(o.Slice()) })
	for _, o := range slices.Concat(granted(), rebooted) {
		switch {
		case !o.Ended():
			left = true
		case o.Kind == Job:
			err = errors.Join(err, o.revoke(ctx, g, unclaimed))
		default:
			err = errors.Join(err, o.revoke(ctx, g, gate.Unrestricted(inventory)))
		}
	}
	return left, err
}

// revoke keeps the link until systemd has the rule, so that a failure is tried again.
func (o Origin) revoke(ctx context.Context, g *gate.Gate, rule gate.Rule) error {
	err := g.SetSlice(ctx, o.Slice(), rule)
	if err == nil && o.Kind == Job {
		err = gate.DropRule(o.Slice())
	}
	if err == nil {
		err = os.RemoveAll(o.link())
	}
	return err
}

// Lift removes the floor and every rule from the slices of jobs and runs. systemd must be reloaded afterwards.
func Lift(ctx context.Context, g *gate.Gate, inventory gpu.Inventory) error {
	err := RemoveFloor()
	for _, o := range slices.Concat(running(), origins(gate.SlicesWithRule("user-*-run*")), granted()) {
		err = errors.Join(err, g.SetSlice(ctx, o.Slice(), gate.Unrestricted(inventory)), gate.DropRule(o.Slice()))
	}
	return errors.Join(err, os.RemoveAll(grantsDir))
}

// RemoveFloor is Lift for a system that is not running.
func RemoveFloor() error { return gate.RemovePrefixFloor(jobPrefix) }

// granted also goes by the rules of jobs' slices, so that none outlasts a lost link.
func granted() []Origin {
	links, _ := filepath.Glob(grantsDir + "/*.slice") // fails only for a bad pattern
	return origins(append(links, gate.SlicesWithRule(jobPrefix+"*")...))
}

// running returns the runs and jobs whose slices have a cgroup.
func running() []Origin {
	// Each fails only for a bad pattern.
	runs, _ := filepath.Glob(process.UnitTree() + "/user.slice/user-*.slice/user-*-run*.slice")
	jobs, _ := filepath.Glob(process.UnitTree() + "/sessiond.slice/sessiond-job.slice/*.slice")
	return origins(append(runs, jobs...))
}

func origins(paths []string) (found []Origin) {
	for _, path := range paths {
		if o, ours := parse(filepath.Base(path)); ours && !slices.Contains(found, o) {
			found = append(found, o)
		}
	}
	return found
}
