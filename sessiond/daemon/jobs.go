package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

// noSessionBus keeps a job's processes in it. Through the user's bus, tmux (3.4 and later)
// and podman have systemd move their children to the user's slice, where the GPUs are closed.
const noSessionBus = "DBUS_SESSION_BUS_ADDRESS=disabled:"

func (d *daemon) node(v *view) (*slurm.Node, error) {
	return d.slurm.Node(v.policy.Slurm.Config, v.policy.Slurm.NodeName, v.inventory)
}

// foundJobs is a user's jobs, or why they are not known.
type foundJobs struct {
	node   *slurm.Node
	jobs   slurm.Jobs
	silent []api.JobID
	err    error
}

func (d *daemon) findJobs(ctx context.Context, v *view, uid api.UID) (found foundJobs) {
	if v.mode != policy.ModeSlurm {
		return foundJobs{err: errors.New("this machine's GPUs are booked, and not handed out by Slurm; get one with: sessiond book")}
	}
	if v.noPolicy {
		return foundJobs{err: errors.New("the administrator's policy file has an error")}
	}
	if found.node, found.err = d.node(v); found.err == nil {
		ctx, cancel := share(ctx, 3)
		defer cancel()
		found.jobs, found.silent, found.err = d.jobs.Find(ctx, found.node, uid)
	}
	return found
}

// meetNewJobs learns whose they are, so that no login is the first to find one's stepd silent.
func (d *daemon) meetNewJobs(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	d.findJobs(ctx, d.view.Load(), slurm.NoOwner)
}

// own leaves out the other users' jobs, which root is shown.
func (f foundJobs) own(uid api.UID) []api.Job {
	return slices.DeleteFunc(f.jobs.Public(), func(job api.Job) bool { return job.UID != uid })
}

func (d *daemon) facts(found foundJobs, uid api.UID, source func() api.JobID) policy.Facts {
	choice, err := readChoice(uid)
	if err != nil {
		d.log.warnf("ignoring user %d's choice of job: %v", uid, err)
	}
	return policy.Facts{Jobs: found.own(uid), LookupErr: found.err, Choice: choice, Source: source}
}

// errAdrift means that a process which could not join a job may be in it all the same.
var errAdrift = errors.New("it could not be taken out of the job again")

// joinJob moves a process into one of the found jobs, or leaves it confined. For a login it keeps
// a tether in scope, and updates scope if it has to confine the login anew.
func (d *daemon) joinJob(ctx context.Context, v *view, found foundJobs, id api.JobID, p *process.Handle, scope *gate.Scope) (slurm.Adopted, error) {
	job := found.jobs.Get(id)
	err := v.inventoryErr
	if err == nil {
		err = found.node.CheckJob(job, v.inventory)
	}
	if err == nil && scope != nil {
		err = startTether(p, *scope)
	}
	if err == nil && !p.Alive() { // its number may be another's by now
		err = process.ErrEnded
	}
	if err != nil {
		return slurm.Adopted{}, err
	}
	asking, cancel := share(ctx, 2)
	defer cancel()
	adopted, err := job.Adopt(asking, slurm.Adoption{
		PID: p.PID, UID: job.UID, NeedFilter: len(v.inventory.Select(true)) > 0,
		X11: v.policy.Slurm.X11, Namespaces: v.policy.Slurm.JoinContainer,
	})
	adopted.Env = append(adopted.Env, noSessionBus)
	if errors.As(err, new(slurm.UnsettledError)) && job.UID != 0 {
		_, confined, _, confineErr := d.confine(ctx, p.PID, job.UID, nil)
		if confineErr != nil {
			return adopted, fmt.Errorf("%w, and %w: %w", err, errAdrift, confineErr)
		}
		if scope != nil {
			*scope = confined
		}
	}
	return adopted, err
}

// attach moves a user's own process into one of their jobs.
func (d *daemon) attach(ctx context.Context, uid api.UID, p *process.Handle, wanted api.JobID) (api.Placement, error) {
	v := d.view.Load()
	found := d.findJobs(ctx, v, uid)
	if found.err != nil {
		return api.Placement{}, found.err
	}
	facts := d.facts(found, uid, nil)
	id, err := v.policy.JobToAttach(wanted, facts.Jobs, facts.Choice)
	if err != nil {
		return api.Placement{}, err
	}
	adopted, err := d.joinJob(ctx, v, found, id, p, nil)
	if err != nil {
		return api.Placement{}, fmt.Errorf("cannot join job %d: %w", id, err)
	}
	defer adopted.Close()
	d.log.infof("user %d attached process %d to job %d", uid, p.PID, id)
	placement := api.Placement{Outcome: api.Adopted, Job: id, Env: adopted.Env, GPUs: v.inventory.GPUs()}
	if len(adopted.Namespaces) > 0 { // only root may join them
		placement.Notes = []string{"sessiond attach cannot join the job's namespaces, so it does not see the job's /tmp. A new SSH login does."}
	}
	return placement, nil
}

func (d *daemon) listJobs(ctx context.Context, uid api.UID) (api.Jobs, error) {
	v := d.view.Load()
	found := d.findJobs(ctx, v, uid)
	facts := d.facts(found, uid, func() api.JobID { return 0 })
	next := v.policy.Decide(facts)
	if exempt, _ := v.policy.Exempt.Exempts(ctx, uid); exempt {
		next = api.Placement{Reason: "you are exempt"}
	}
	return api.Jobs{Version: api.ReportVersion, Jobs: found.jobs.Public(), Choice: facts.Choice, Next: next.Job, Reason: next.Reason}, found.err
}

func (d *daemon) useJob(ctx context.Context, uid api.UID, choice api.Choice) error {
	v := d.view.Load()
	switch {
	case choice.Job() != 0 || v.mode != policy.ModeSlurm:
		found := d.findJobs(ctx, v, uid)
		if found.err != nil {
			return found.err
		}
		if err := policy.CheckRunning(choice.Job(), found.own(uid)); err != nil {
			return err
		}
		choice = api.Choice(choice.Job().String())
	case choice == api.ChooseNone && !v.policy.MayStayOut():
		return errors.New("this node admits logins only inside a job")
	case choice != api.ChooseNone && choice != api.ChooseAuto:
		return fmt.Errorf("%.40q is not a job's number, none or auto", choice)
	}
	return writeChoice(uid, choice)
}
