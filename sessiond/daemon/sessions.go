package daemon

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
)

// recordsDir has a file for each login, named after its scope, so that it outlives the daemon.
const recordsDir = "/run/sessiond/logins"

func recordFile(scope string) string { return filepath.Join(recordsDir, filepath.Base(scope)) }

// recordLogin logs a decision, and keeps what the cgroup tree cannot tell of the login.
func (d *daemon) recordLogin(decision api.Decision, pid int) {
	login, placement := decision.Login, decision.Placement
	priority := journal.PriInfo
	if placement.Outcome == api.Refused {
		priority = journal.PriWarning
	}
	d.counts.login(decision)
	message, fields := decision.JournalEntry()
	d.log.send(priority, message, fields)
	if placement.Scope == "" {
		return
	}
	session := api.Session{
		User: login.User, PID: pid, Service: login.Service, Since: time.Now(),
		Outcome: placement.Outcome, Job: placement.Job, GPUs: decision.GPUs(),
	}
	if err := writeDocument(recordFile(placement.Scope), session); err != nil {
		d.log.warnf("%v", err)
	}
}

// listSessions shows an adopted login as it was placed, and any other by the policy and the bookings now in force.
func (d *daemon) listSessions(ctx context.Context) api.Sessions {
	v := d.view.Load()
	sessions := api.Sessions{Version: api.ReportVersion, Sessions: []api.Session{}}
	exempt := map[api.UID]bool{}
	for _, scope := range gate.Scopes() {
		session, err := api.ReadDocument[api.Session](recordFile(scope.Name))
		if err != nil { // older than "sessiond enable", or let in while the daemon was away
			session.User = scope.UID.Name()
		}
		session.Scope, session.UID = scope.Name, scope.UID
		if session.Outcome != api.Adopted {
			if _, known := exempt[scope.UID]; !known {
				exempt[scope.UID], _ = v.policy.Exempt.Exempts(ctx, scope.UID)
			}
			session.Outcome, session.Job, session.GPUs = api.Confined, 0, indexesOf(v.allowed(scope.UID, exempt[scope.UID]))
			if exempt[scope.UID] {
				session.Outcome = api.Exempt
			} else if v.granted(scope.UID) != nil {
				session.Outcome = api.Booked
			}
		}
		sessions.Sessions = append(sessions.Sessions, session)
	}
	return sessions
}

// pruneRecords removes the records of logins that have ended: close_session may never come.
func pruneRecords() {
	records, _ := os.ReadDir(recordsDir) // before the scopes, or a new login's record would look stale
	open := map[string]bool{}
	for _, scope := range gate.Scopes() {
		open[scope.Name] = true
	}
	for _, record := range records {
		if beingWritten := record.Name()[0] == '.'; !open[record.Name()] && !beingWritten {
			_ = os.Remove(recordFile(record.Name())) // or it goes next time
		}
	}
}
