package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// placeLogin confines a login first, so that it is confined whatever fails later, and then looks for its job.
func (d *daemon) placeLogin(ctx context.Context, login api.Login, p *process.Handle) (api.Placement, error) {
	if login.UID == 0 {
		return api.Placement{Outcome: api.Exempt}, nil
	}
	v, scope, exempt, err := d.confine(ctx, p.PID, login.UID, login.Open)
	if err != nil {
		return api.Placement{}, err
	}
	var placement api.Placement
	switch {
	case exempt:
		placement.Outcome = api.Exempt
	case v.mode == policy.ModeBooking:
		placement = v.placeBooked(login)
	case !v.policy.Adopts(login.Service):
		placement = api.Placement{Outcome: api.Confined, Reason: login.Service + " sessions do not join jobs", Notes: []string{policy.AdviceGetGPU}}
	default:
		if placement, err = d.placeInJob(ctx, v, login, p, &scope); err != nil {
			return api.Placement{}, err
		}
	}
	placement.Scope, placement.GPUs, placement.Audit = scope.Name, v.inventory.GPUs(), !v.policy.Enforce
	return placement, nil
}

func (v *view) placeBooked(login api.Login) api.Placement {
	fallback := v.fallback()
	if bars := fallback.Bars(login, time.Now()); bars != "" {
		return api.Placement{Outcome: api.Refused, Reason: bars}
	}
	placement := policy.DecideBooked(login.UID, v.calendar)
	placement.Granted = gpu.NodesOf(v.granted(login.UID))
	return placement
}

// confine puts a process in a scope with its user's rule, and returns the view that the rule is from.
func (d *daemon) confine(ctx context.Context, pid int, uid api.UID, open []api.Device) (v *view, scope gate.Scope, exempt bool, err error) {
	d.placing.RLock()
	defer d.placing.RUnlock()
	v = d.view.Load()
	lookup, cancel := share(ctx, 2)
	defer cancel()
	if exempt, err = v.policy.Exempt.Exempts(lookup, uid); err != nil {
		d.log.warnf("treating user %d as not exempt: %v", uid, err)
	}
	if !v.policy.Enforce {
		return v, gate.Scope{}, exempt, nil
	}
	scope, err = d.gate.Place(ctx, pid, uid, v.rule(uid, exempt), open)
	return v, scope, exempt, err
}

// placeInJob updates scope if the login had to be taken out of its job again.
func (d *daemon) placeInJob(ctx context.Context, v *view, login api.Login, p *process.Handle, scope *gate.Scope) (api.Placement, error) {
	found := d.findJobs(ctx, v, login.UID)
	placement := v.policy.Decide(d.facts(found, login.UID, func() api.JobID {
		ctx, cancel := share(ctx, 2)
		defer cancel()
		source, err := found.node.SourceJob(ctx, login.Connection)
		d.log.debugf("%s connects from job %d (%v)", login.User, source, err)
		return source
	}))
	if placement.Outcome != api.Adopted {
		if len(found.silent) > 0 {
			placement.Notes = append(placement.Notes, fmt.Sprintf("Slurm did not answer for job %d.", found.silent[0]))
		}
		return placement, nil
	}

	if !v.policy.Enforce {
		if err := found.node.CheckJob(found.jobs.Get(placement.Job), v.inventory); err != nil {
			placement = v.policy.AdoptionFailed(placement.Job, err)
		}
		return placement, nil
	}
	adopted, err := d.joinJob(ctx, v, found, placement.Job, p, scope)
	if errors.Is(err, errAdrift) {
		return api.Placement{}, err
	}
	if err != nil {
		return v.policy.AdoptionFailed(placement.Job, err), nil
	}
	placement.Env = adopted.Env
	for _, namespace := range adopted.Namespaces {
		if namespace.Kind == unix.CLONE_NEWUSER { // the kernel lets only a process with one thread join it
			placement.Notes = append(placement.Notes, "This login could not join the job's user namespace.")
		} else {
			placement.Namespaces = append(placement.Namespaces, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.File.Fd()))
		}
	}
	if len(adopted.Namespaces) > 0 {
		time.AfterFunc(api.MaxTimeout, adopted.Close) // by then the module has opened them
	}
	return placement, nil
}

// share gives a step that may hang one of n parts of the time left, so that what follows still has some.
func share(ctx context.Context, n time.Duration) (context.Context, context.CancelFunc) {
	deadline, _ := ctx.Deadline()
	return context.WithTimeout(ctx, time.Until(deadline)/n)
}
