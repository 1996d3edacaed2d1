// Package logins places logins, adopts them into Slurm jobs, and attaches users' own processes to their jobs.
package logins

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/jobs"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/nss"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// Service serves the PAM module, and the commands about a user's jobs.
type Service struct {
	Engine *engine.Engine
	Gate   *gate.Gate
	Jobs   *jobs.Registry

	counts      counts
	recordsFail atomic.Bool
}

// Place confines a login first, so that it is confined whatever fails later, and then looks for its job.
func (l *Service) Place(ctx context.Context, login api.Login, p *process.Handle) (api.Placement, error) {
	if login.UID == 0 {
		return api.Placement{Outcome: api.Exempt}, nil
	}
	confined, err := l.confine(ctx, p, login.UID, login.Open)
	if err != nil {
		return api.Placement{}, err
	}
	placing, scope := confined.Placing, confined.scope
	if confined.ruleDue {
		defer time.AfterFunc(scopeRuleDelay, func() { l.sendScopeRule(context.WithoutCancel(ctx), confined.scope) })
	}
	var placement api.Placement
	switch s := placing.State; {
	case placing.Exempt:
		placement.Outcome = api.Exempt
	case s.Mode == policy.ModeBooking:
		placement = placeBooked(s, login)
	case !s.Policy.Adopts(login.Service):
		placement.Outcome, placement.Reason = api.Confined, login.Service+" sessions do not join jobs"
		placement.Notes = []string{policy.AdviceGetGPU}
	default:
		if placement, err = l.placeInJob(ctx, s, login, p, &scope); err != nil {
			return api.Placement{}, err
		}
	}
	placement.Scope, placement.GPUs, placement.Audit = scope.Name, placing.Inventory.GPUs(), !placing.Policy.Enforce
	return placement, nil
}

func placeBooked(s *state.State, login api.Login) api.Placement {
	if bars := s.Fallback().Bars(login, s.Now); bars != "" {
		return api.Placement{Outcome: api.Refused, Reason: bars}
	}
	placement := policy.DecideBooked(login.UID, s.Calendar)
	placement.Granted = gpu.NeededBy(s.Granted(login.UID))
	return placement
}

// confinement is where confine has put a process, and by what.
type confinement struct {
	engine.Placing
	scope   gate.Scope
	ruleDue bool // the kernel says that the user's slice confines the process, and its scope has no rule yet
}

// confine puts a process in a scope, under its user's rule. open is nil, or what the process may open so far.
func (l *Service) confine(ctx context.Context, p *process.Handle, uid api.UID, open []api.Device) (
	c confinement, err error,
) {
	err = l.Engine.Place(ctx, uid, func(by engine.Placing) (err error) {
		if c.Placing = by; by.LookupErr != nil && !nss.Unknown(by.LookupErr) && !by.Exempt {
			slog.Warn(fmt.Sprintf("treating user %d as not exempt: %v", uid, by.LookupErr))
		}
		if !p.Alive() { // its number may be another's by now
			return process.ErrEnded
		}
		if !by.Policy.Enforce {
			return nil
		}
		if c.scope, c.ruleDue = gate.ConfinedBySlice(p.PID, uid, by.Rule, open); !c.ruleDue {
			c.scope, err = l.Gate.Place(ctx, p.PID, uid, by.Rule, nil)
		}
		return err
	})
	return c, err
}

// scopeRuleDelay lets the module finish first. systemd takes milliseconds over a rule, and the kernel tends to run it
// on the CPU of the bus that woke it, so the module's next message would wait for all of that.
const scopeRuleDelay = 10 * time.Millisecond

// sendScopeRule sends the rule that the scope's user has by now.
func (l *Service) sendScopeRule(ctx context.Context, scope gate.Scope) {
	ctx, cancel := context.WithTimeout(ctx, api.MaxTimeout)
	defer cancel()
	err := l.Engine.WithRule(ctx, scope.UID, func(by engine.Placing) error {
		if !by.Policy.Enforce || !scope.Exists() {
			return nil
		}
		return l.Gate.SendScopeRule(ctx, scope, by.Rule)
	})
	if err != nil {
		slog.Warn(fmt.Sprintf("%s is confined only by its user's slice: %v", scope.Name, err))
	}
}

// placeInJob updates scope if the login had to be taken out of its job again.
func (l *Service) placeInJob(
	ctx context.Context, s *state.State, login api.Login, p *process.Handle, scope *gate.Scope,
) (api.Placement, error) {
	found := l.Jobs.Find(ctx, s, login.UID)
	placement := s.Policy.Decide(factsOf(found, login.UID, func() api.JobID {
		ctx, cancel := slow.Share(ctx, 2)
		defer cancel()
		source, err := found.Node.SourceJob(ctx, login.Connection)
		slog.Debug(fmt.Sprintf("%s connects from job %d (%v)", login.User, source, err))
		return source
	}))
	if placement.Outcome != api.Adopted {
		if len(found.Silent) > 0 {
			placement.Notes = append(placement.Notes, fmt.Sprintf("Slurm did not answer for job %d.", found.Silent[0]))
		}
		return placement, nil
	}

	if !s.Policy.Enforce {
		if err := checkJob(s, found, placement.Job); err != nil {
			placement = s.Policy.AdoptionFailed(placement.Job, err)
		}
		return placement, nil
	}
	adopted, err := l.joinJob(ctx, s, found, placement.Job, p, scope)
	if errors.Is(err, errAdrift) {
		return api.Placement{}, err
	}
	if err != nil {
		return s.Policy.AdoptionFailed(placement.Job, err), nil
	}
	placement.Env = adopted.Env
	var user []string
	for _, namespace := range adopted.Namespaces {
		path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.File.Fd())
		if namespace.Kind == unix.CLONE_NEWUSER {
			user = append(user, path)
		} else {
			placement.Namespaces = append(placement.Namespaces, path)
		}
	}
	// That one comes last: joining it gives up the right to join others, and fails in a host that has threads.
	placement.Namespaces = append(placement.Namespaces, user...)
	if len(adopted.Namespaces) > 0 {
		time.AfterFunc(api.MaxTimeout, adopted.Close) // by then the module has opened them
	}
	return placement, nil
}
