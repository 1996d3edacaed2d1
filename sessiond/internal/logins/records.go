package logins

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
)

// recordsDir has a file for each login, named after its scope, so that it outlives the daemon.
const recordsDir = api.RuntimeDir + "/logins"

func recordFile(scope string) string { return filepath.Join(recordsDir, filepath.Base(scope)) }

// Recorded returns a login as it was placed. There is no record of one that is older than "sessiond enable",
// or that was let in while the daemon was away.
func Recorded(scope gate.Scope) (api.Session, error) {
	return api.ReadDocument[api.Session](recordFile(scope.Name))
}

// Record logs a decision, and keeps what the cgroup tree cannot tell of the login.
func (l *Service) Record(ctx context.Context, decision api.Decision, pid int) {
	login, placement := decision.Login, decision.Placement
	l.counts.add(decision)
	level := slog.LevelInfo
	if placement.Outcome == api.Refused {
		level = slog.LevelWarn
	}
	message, fields := decision.JournalEntry()
	var attrs []slog.Attr
	for name, value := range fields {
		attrs = append(attrs, slog.String(name, value))
	}
	slog.LogAttrs(ctx, level, message, attrs...)
	if placement.Scope == "" {
		return
	}
	err := durable.WriteDocument(recordFile(placement.Scope), api.Session{
		User: login.User, PID: pid, Service: login.Service, Since: time.Now(),
		Outcome: placement.Outcome, Job: placement.Job, GPUs: decision.GPUs(),
	}, 0o600)
	if failedBefore := l.recordsFail.Swap(err != nil); err != nil && !failedBefore {
		slog.Warn("logins are not being recorded for \"sessiond sessions\": " + err.Error())
	}
}

// Prune removes the records of logins that have ended: close_session may never come.
func Prune() {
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

// decisionBounds are in seconds.
var decisionBounds = [...]float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5}

// counts is of the logins since the daemon started.
type counts struct {
	mu       sync.Mutex
	outcomes map[api.Outcome]int
	within   [len(decisionBounds)]int
	total    int
	took     time.Duration
}

func (c *counts) add(decision api.Decision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.outcomes == nil {
		c.outcomes = map[api.Outcome]int{}
	}
	c.outcomes[decision.Placement.Outcome]++
	c.total, c.took = c.total+1, c.took+decision.Took
	for i, bound := range decisionBounds {
		if decision.Took.Seconds() <= bound {
			c.within[i]++
		}
	}
}

// Counts returns how many logins have had each outcome, and how long the module took to decide them.
func (l *Service) Counts() (map[api.Outcome]int, api.Histogram) {
	c := &l.counts
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.outcomes), api.Histogram{
		Bounds: decisionBounds[:], Counts: slices.Clone(c.within[:]), Count: c.total, Sum: c.took.Seconds(),
	}
}
