package logins

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/jobs"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

// noSessionBus keeps a job's processes in it. Through the user's bus, tmux (3.4 and later)
// and podman have systemd move their children to the user's slice, where the GPUs are closed.
const noSessionBus = "DBUS_SESSION_BUS_ADDRESS=disabled:"

func factsOf(found jobs.Found, uid api.UID, source func() api.JobID) policy.Facts {
	choice, err := readChoice(uid)
	if err != nil {
		slog.Warn(fmt.Sprintf("ignoring user %d's choice of job: %v", uid, err))
	}
	return policy.Facts{Jobs: found.Own(uid), LookupErr: found.Err, Choice: choice, Source: source}
}

// checkJob says why a job may open managed GPUs that are not its own.
func checkJob(s *state.State, found jobs.Found, id api.JobID) error {
	if s.InventoryErr != nil {
		return s.InventoryErr
	}
	return found.Node.CheckJob(found.Jobs.Get(id), s.Inventory)
}

// errAdrift means that a process which could not join a job may be in it all the same.
var errAdrift = errors.New("it could not be taken out of the job again")

// joinJob moves a process into one of the found jobs, or leaves it confined. For a login it keeps
// a tether in scope, and updates scope if it has to confine the login anew.
func (l *Service) joinJob(ctx context.Context, s *state.State, found jobs.Found, id api.JobID, p *process.Handle,
	scope *gate.Scope,
) (slurm.Adopted, error) {
	job, err := found.Jobs.Get(id), checkJob(s, found, id)
	if err == nil && scope != nil {
		err = startTether(p, *scope)
	}
	if err == nil && !p.Alive() { // its number may be another's by now
		err = process.ErrEnded
	}
	if err != nil {
		return slurm.Adopted{}, err
	}
	asking, cancel := slow.Share(ctx, 2)
	defer cancel()
	adopted, err := job.Adopt(asking, slurm.Adoption{
		PID: p.PID, UID: job.UID, NeedFilter: len(s.Inventory.Select(true)) > 0,
		X11: s.Policy.Slurm.X11, Namespaces: s.Policy.Slurm.JoinContainer,
	})
	adopted.Env = append(adopted.Env, noSessionBus)
	if errors.As(err, new(slurm.UnsettledError)) && job.UID != 0 {
		confined, confineErr := l.confine(ctx, p, job.UID, nil)
		if confineErr != nil {
			return adopted, fmt.Errorf("%w, and %w: %w", err, errAdrift, confineErr)
		}
		if scope != nil {
			*scope = confined.scope
		}
	}
	return adopted, err
}

// Attach moves a user's own process into one of their jobs.
func (l *Service) Attach(ctx context.Context, uid api.UID, p *process.Handle, wanted api.JobID) (api.Placement, error) {
	s := &l.Engine.Snapshot().State
	found := l.Jobs.Find(ctx, s, uid)
	if found.Err != nil {
		return api.Placement{}, found.Err
	}
	facts := factsOf(found, uid, nil)
	id, err := s.Policy.JobToAttach(wanted, facts.Jobs, facts.Choice)
	if err != nil {
		return api.Placement{}, err
	}
	adopted, err := l.joinJob(ctx, s, found, id, p, nil)
	if err != nil {
		return api.Placement{}, fmt.Errorf("cannot join job %d: %w", id, err)
	}
	defer adopted.Close()
	slog.Info(fmt.Sprintf("user %d attached process %d to job %d", uid, p.PID, id))
	placement := api.Placement{Outcome: api.Adopted, Job: id, Env: adopted.Env, GPUs: s.Inventory.GPUs()}
	if len(adopted.Namespaces) > 0 { // only root may join them
		placement.Notes = []string{
			"sessiond attach cannot join the job's namespaces, so it does not see the job's /tmp. " +
				"A new SSH login does.",
		}
	}
	return placement, nil
}

// ListJobs returns a user's jobs, and where their next login would go.
func (l *Service) ListJobs(ctx context.Context, uid api.UID) (api.Jobs, error) {
	s := &l.Engine.Snapshot().State
	found := l.Jobs.Find(ctx, s, uid)
	facts := factsOf(found, uid, func() api.JobID { return 0 })
	next := s.Policy.Decide(facts)
	if next.Job != 0 {
		if err := checkJob(s, found, next.Job); err != nil {
			next = s.Policy.AdoptionFailed(next.Job, err)
		}
	}
	if exempt, _ := s.Policy.Exempt.Exempts(ctx, uid); exempt {
		next = api.Placement{Reason: "you are exempt"}
	}
	return api.Jobs{
		Version: api.ReportVersion, Jobs: found.Jobs.Public(), Choice: facts.Choice, Next: next.Job,
		Reason: next.Reason,
	}, found.Err
}

// UseJob sets which job a user's next logins join.
func (l *Service) UseJob(ctx context.Context, uid api.UID, choice api.Choice) error {
	switch s := &l.Engine.Snapshot().State; {
	case choice.Job() != 0 || s.Mode != policy.ModeSlurm:
		found := l.Jobs.Find(ctx, s, uid)
		if found.Err != nil {
			return found.Err
		}
		if err := policy.CheckRunning(choice.Job(), found.Own(uid)); err != nil {
			return err
		}
		choice = api.Choice(choice.Job().String())
	case choice == api.ChooseNone && !s.Policy.MayStayOut():
		return errors.New("this node admits logins only inside a job")
	case choice != api.ChooseNone && choice != api.ChooseAuto:
		return fmt.Errorf("%.40q is not a job's number, none or auto", choice)
	}
	return writeChoice(uid, choice)
}
