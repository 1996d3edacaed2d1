package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/caller"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/container"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/host"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/logins"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/notify"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/probe"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/why"
)

var errNotYours = errors.New("only root may ask about another user; use sudo")

// Explain gathers the facts for "sessiond why".
func (r *Service) Explain(ctx context.Context, c caller.Caller, question api.Question) (api.Explanation, error) {
	s := &r.Engine.Snapshot().State
	facts := why.Facts{Policy: s.Policy, Mode: s.Mode, GPUs: s.Inventory.GPUs(), UID: c.UID}
	kills, _ := host.Kills() // the status warns of it after the next signal
	kills = slices.DeleteFunc(kills, func(k api.Kill) bool { return c.UID != 0 && k.UID != c.UID })
	var err error
	if question.User != "" {
		facts.UID, err = api.LookUpUser(ctx, question.User)
		facts.Subject = latestLogin(facts.UID)
		facts.AboutUser = true
	} else if facts.Subject, err = why.Observe(cmp.Or(question.PID, c.PID)); errors.Is(err, process.ErrEnded) {
		return why.Gone(question.PID, slices.DeleteFunc(kills, func(k api.Kill) bool {
			return k.PID != question.PID
		})), nil
	} else if err == nil {
		facts.UID, facts.AboutCaller = facts.Subject.Owner(), question.PID == 0
	}
	if err != nil {
		return api.Explanation{}, err
	}
	// Under su, a user's own process is in the slice of another.
	if c.UID != 0 && facts.UID != c.UID && (facts.AboutUser || facts.Subject.UID != c.UID) {
		return api.Explanation{}, errNotYours
	}
	facts.Kills = slices.DeleteFunc(kills, func(k api.Kill) bool { return k.UID != facts.UID })
	r.addClaims(ctx, s, &facts)
	if subject := facts.Subject; subject != nil {
		facts.Run = gate.Scope{Name: subject.Place.Leaf()}.Run()
		if origin, owned := container.At(subject.Place); owned {
			facts.Run = origin.Run
		}
		facts.Open, facts.ProbeErr = probe.Cgroup(ctx, s.Inventory, subject.Place.DevicesDir())
		for _, verdict := range s.Holders.Verdicts {
			if verdict.PID == subject.PID && !facts.AboutUser {
				facts.Holds = append(facts.Holds, fmt.Sprintf("GPU %d", verdict.GPU))
			}
		}
	}
	return why.Explain(facts), nil
}

// addClaims adds what gives the user GPUs: an exemption, bookings and jobs.
func (r *Service) addClaims(ctx context.Context, s *state.State, facts *why.Facts) {
	account := r.Accounts.Recent(s.Policy.Exempt.Accounts, []api.UID{facts.UID})[facts.UID]
	facts.User, facts.Exempt = account.Name, account.Exempt
	facts.Bookings = s.DescribeAll(s.InForce().Select(func(b booking.Booking) bool { return b.Admits(facts.UID) }))
	for _, r := range s.InForce().Idled {
		if r.UID == facts.UID {
			facts.Idled = fmt.Sprintf("Booking %d was released at %s, because %s.",
				r.ID, when.Format(r.End), notify.WhyIdle(r))
		}
	}
	claims, _ := r.Jobs.Claims(ctx, s)
	for _, claim := range claims {
		if claim.UID == facts.UID {
			facts.Jobs = append(facts.Jobs, why.Job{Job: claim.Job, GPUs: claim.GPUs})
		}
	}
	if found := r.Jobs.Find(ctx, s, facts.UID); found.Err == nil {
		facts.Obstacles = found.Node.Obstacles(facts.UID, found.Jobs, found.Silent, s.Inventory)
	}
}

// latestLogin returns a process of a user's newest login, or nil.
func latestLogin(uid api.UID) (latest *why.Subject) {
	for _, scope := range gate.Scopes() {
		if scope.UID != uid {
			continue
		}
		pids := scope.PIDs()
		if record, _ := logins.Recorded(scope); record.Outcome == api.Adopted { // its scope has only the tether
			pids = []int{record.PID}
		}
		if pids == nil {
			continue
		}
		if subject, err := why.Observe(slices.Min(pids)); err == nil &&
			(latest == nil || subject.Started.After(latest.Started)) {
			latest = subject
		}
	}
	return latest
}
