package report

import (
	"cmp"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/logins"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

// Sessions shows an adopted login as it was placed, and any other by the policy and the bookings now in force.
func (r *Service) Sessions() api.Sessions {
	s, scopes := r.Engine.Snapshot(), gate.Scopes()
	var users []api.UID
	for _, scope := range scopes {
		users = append(users, scope.UID)
	}
	accounts := r.Accounts.Recent(s.Policy.Exempt.Accounts, users)
	sessions := api.Sessions{Version: api.ReportVersion, Sessions: []api.Session{}}
	for _, scope := range scopes {
		account := accounts[scope.UID]
		session, _ := logins.Recorded(scope) // without a record, less is known
		session.Scope, session.UID, session.User = scope.Name, scope.UID, cmp.Or(session.User, account.Name)
		if session.Outcome != api.Adopted {
			session.Outcome, session.Job = api.Confined, 0
			if session.GPUs = state.IndexesOf(s.Allowed(scope.UID, account.Exempt)); account.Exempt {
				session.Outcome = api.Exempt
			} else if s.Granted(scope.UID) != nil {
				session.Outcome = api.Booked
			}
		}
		sessions.Sessions = append(sessions.Sessions, session)
	}
	return sessions
}

// Pass lists the holders without a claim, each at the stage to which a pass's events have brought it.
func Pass(s *state.Snapshot, events []holders.Event, dryRun bool) api.Pass {
	pass := api.Pass{Version: api.ReportVersion, DryRun: dryRun, Strays: []api.Holder{}}
	for _, verdict := range s.Holders.Verdicts {
		if i := slices.IndexFunc(events, func(e holders.Event) bool { return e.ID == verdict.ID }); i >= 0 {
			verdict.Stage, verdict.Due = events[i].Stage, events[i].Due
		}
		if verdict.Standing.Unclaimed() {
			pass.Strays = append(pass.Strays, verdict.Holder)
		}
	}
	for _, event := range events { // those that a signal has ended already
		if !slices.ContainsFunc(pass.Strays, func(h api.Holder) bool { return h.PID == event.PID }) {
			pass.Strays = append(pass.Strays, event.Holder)
		}
	}
	return pass
}
