package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

// noSessionBus keeps a job's processes in it. Through the user's bus, tmux (3.4 and later)
// and podman have systemd move their children to the user's slice, where the GPUs are closed.
const noSessionBus = "DBUS_SESSION_BUS_ADDRESS=disabled:"

func (v *view) node() (*slurm.Node, error) {
	return slurm.LoadNode(v.policy.Slurm.Config, v.policy.Slurm.NodeName)
}

// foundJobs is a user's jobs, or why they are not known.
type foundJobs struct {
	node   *slurm.Node
	jobs   slurm.Jobs
	silent []api.JobID
	err    error
}

func (d *daemon) findJobs(ctx context.Context, v *view, uid api.UID) (found foundJobs) {
	if v.noPolicy {
		return foundJobs{err: errors.New("the administrator's policy file has an error")}
	}
	if found.node, found.err = v.node(); found.err == nil {
		ctx, cancel := share(ctx, 3)
		defer cancel()
		found.jobs, found.silent, found.err = d.jobs.Find(ctx, found.node, uid)
	}
	return found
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

func (v *view) checkGRES(node *slurm.Node) error {
	if v.inventoryErr != nil {
		return v.inventoryErr
	}
	return node.CheckGRES(v.inventory)
}

func (v *view) adopt(ctx context.Context, job slurm.Job, process *process) (slurm.Adopted, error) {
	if !process.alive() {
		return slurm.Adopted{}, errors.New("the process has ended") // and its number may be another's
	}
	ctx, cancel := share(ctx, 2)
	defer cancel()
	adopted, err := job.Adopt(ctx, slurm.Adoption{
		PID: process.pid, UID: job.UID, NeedFilter: len(v.inventory.Select(true)) > 0,
		X11: v.policy.Slurm.X11, Namespaces: v.policy.Slurm.JoinContainer,
	})
	adopted.Env = append(adopted.Env, noSessionBus)
	return adopted, err
}

// attach moves a user's own process into one of their jobs.
func (d *daemon) attach(ctx context.Context, uid api.UID, process *process, wanted api.JobID) (api.Placement, error) {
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
	var adopted slurm.Adopted
	if err = v.checkGRES(found.node); err == nil {
		adopted, err = v.adopt(ctx, found.jobs.Get(id), process)
	}
	if errors.As(err, new(slurm.UnsettledError)) && uid != 0 {
		_, _, _, confineErr := d.confine(ctx, process.pid, uid)
		err = errors.Join(err, confineErr)
	}
	if err != nil {
		return api.Placement{}, fmt.Errorf("cannot join job %d: %w", id, err)
	}
	defer adopted.Close()
	d.log.infof("user %d attached process %d to job %d", uid, process.pid, id)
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
	if exempt, _ := v.policy.Exempt.Covers(ctx, uid); exempt {
		next = api.Placement{Reason: "you are exempt"}
	}
	return api.Jobs{Version: api.ReportVersion, Jobs: found.jobs.Public(), Choice: facts.Choice, Next: next.Job, Reason: next.Reason}, found.err
}

func (d *daemon) useJob(ctx context.Context, uid api.UID, choice api.Choice) error {
	v := d.view.Load()
	switch {
	case choice.Job() != 0:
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
