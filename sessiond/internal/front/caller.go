package front

import (
	"errors"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/container"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/units"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

// caller is the process that asks for a container.
type caller struct {
	place process.Place
	job   api.JobID
	user  api.UID // the ordinary user that it runs as or, as under sudo, descends from; or 0
}

func observe(pid int) (c caller, err error) {
	if pid == 0 {
		return c, errors.New("the request did not come from a process on this machine")
	}
	if c.place, err = process.PlaceOf(pid); err != nil {
		return c, err
	}
	if uid, inSlice := c.place.User(); inSlice {
		c.user = uid
		return c, nil
	}
	if c.inStep() {
		c.job, _ = slurm.JobOf(pid, c.place)
	}
	// The outermost counts, since su can make a user another. A container's uids are not this machine's.
	for _, pid := range append([]int{pid}, process.Ancestors(pid)...) {
		uid, _, err := process.UIDs(pid)
		if err == nil && c.place.Container() == "" && (!units.IsSystemAccount(uid) || c.inStep() && uid != 0) {
			c.user = uid
		}
	}
	return c, nil
}

// inStep is false of slurmd and its prologs, which are in Slurm's cgroups too.
func (c caller) inStep() bool {
	return slurm.InJobCgroup(c.place) && strings.Contains(c.place.Unit, "/step_")
}

// origin says where the caller's containers go. Those of root and of system services are not placed at all.
func (c caller) origin(p policy.Policy, exempt func(api.UID) bool) (_ container.Origin, placed bool) {
	if own, inContainer := container.At(c.place); inContainer { // it has been given Docker's socket
		return own, true
	}
	_, inSlice := c.place.User()
	run := gate.Scope{Name: c.place.Leaf()}.Run()
	confined := slices.ContainsFunc(c.place.Units(), func(unit string) bool {
		return slices.Contains(p.Login.ConfineUnits, unit)
	})
	switch {
	case c.inStep():
		return container.Origin{Kind: container.Job, UID: c.user, Job: c.job}, true
	case inSlice && run != 0:
		return container.Origin{Kind: container.Run, UID: c.user, Run: run}, true
	case !inSlice && (units.Exempt(p, c.place) || units.Assigned(p, c.place) != ""):
		return container.Origin{}, false
	case c.user == 0: // the slice of no job has no GPU, like a confined unit itself
		return container.Origin{Kind: container.Job}, confined
	case exempt(c.user):
		return container.Origin{Kind: container.Exempt, UID: c.user}, true
	}
	return container.Origin{Kind: container.Login, UID: c.user}, true
}

// lifetime returns the cgroup whose end takes the GPUs from the origin's slice, or "" if the caller grants none.
func (c caller) lifetime(origin container.Origin) string {
	if _, inContainer := container.At(c.place); inContainer {
		return ""
	}
	if origin.Kind == container.Run {
		return c.place.Unit
	}
	if job, _, _ := strings.Cut(c.place.Unit, "/step_"); c.inStep() {
		return job
	}
	return ""
}
