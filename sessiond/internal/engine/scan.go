package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

// A hand-over takes four steps in order: systemd has closed the GPU to its last user, the kernel confirms that,
// a scan after that finds no other holder, and only then is the GPU opened to the next user.

// purpose is what a scan is for. Each one hands over what it finds clear.
type purpose int

const (
	forLooking purpose = iota
	forDryRun
	forReaping // it also moves holders without a claim on
)

type scanRequest struct {
	purpose purpose
	done    chan struct{}
	events  []holders.Event
	err     error
}

func (r *scanRequest) wait(ctx context.Context) error {
	select {
	case <-r.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// scans run one at a time. A request is served by one that starts after it.
type scans struct {
	waiting           []*scanRequest
	running, finished *scan
	lastPass          time.Time // when the last one for reaping started
}

// scan is one scan, and what was true when it started.
type scan struct {
	requests   []*scanRequest
	started    time.Time
	generation int
	trusted    bool            // no user could still have a rule from before the daemon started
	closed     map[api.UID]int // for each last user of a GPU whose rule was in force, which send that was

	proofs map[api.UID]error // of those, the ones that the kernel was asked about
	found  state.Scan
	err    error
}

func (s *scan) succeeded() bool { return s != nil && s.err == nil }

func (s *scan) answer() {
	if s != nil {
		for _, request := range s.requests {
			request.err = s.err
			close(request.done)
		}
	}
}

func (s *scan) isFor(purpose purpose) bool {
	return slices.ContainsFunc(s.requests, func(r *scanRequest) bool { return r.purpose == purpose })
}

func (l *loop) requestScan(purpose purpose) *scanRequest {
	request := &scanRequest{purpose: purpose, done: make(chan struct{})}
	l.scans.waiting = append(l.scans.waiting, request)
	return request
}

// startScan starts one if it has been asked for, or if its time has come.
func (l *loop) startScan(ctx context.Context, news calendarNews) {
	pending := slices.ContainsFunc(l.state.InForce().Bookings, isPending)
	if a := news.amendment; a != nil && a.err == nil && (pending || news.freed) {
		a.scan = l.requestScan(forReaping)
	}
	// The next run must not wait for a tick.
	if news.begun || len(news.ended) > 0 && len(l.state.InForce().Bookings) > 0 {
		l.requestScan(forLooking)
	}
	if l.scans.running != nil {
		return
	}
	since, interval := time.Since(l.scans.lastPass), time.Duration(l.state.Policy.Strays.Interval)
	urgent := pending || l.reaper.Due(time.Now())
	if since >= interval-tick/2 || urgent && (since >= tick/2 || news.freed) {
		l.requestScan(forReaping)
	}
	if l.scans.waiting == nil {
		return
	}
	t := l.target.Load()
	s := &scan{
		requests: l.scans.waiting, started: time.Now(), generation: l.generation,
		trusted: l.inherited != nil && len(l.inherited) == 0, closed: map[api.UID]int{}, proofs: map[api.UID]error{},
	}
	for _, leftover := range t.InForce().Leftovers {
		if uid := leftover.UID; uid != 0 {
			l.noteClosed(s, t, uid)
		}
	}
	if l.scans.waiting, l.scans.running = nil, s; s.isFor(forReaping) {
		l.scans.lastPass = s.started
	}
	go func() {
		for _, uid := range slices.Sorted(maps.Keys(s.proofs)) {
			s.proofs[uid] = l.prove(ctx, t.State, uid)
		}
		s.found, s.err = l.parts.Scanner.Scan(ctx, t.State)
		l.post(ctx, func(l *loop) { l.scans.running, l.scans.finished = nil, s })
	}()
}

func (l *loop) noteClosed(s *scan, t *target, uid api.UID) {
	if status := l.users.get(uid).status(); status.inForce(t, uid) {
		if s.closed[uid] = status.sends; status.proven != status.sends && !status.exempt && t.Policy.Enforce {
			s.proofs[uid] = nil
		}
	}
}

// prove asks the kernel, since systemd does not report a filter that fails to load.
func (e *Engine) prove(ctx context.Context, s *state.State, uid api.UID) error {
	open, err := e.parts.Gate.Opens(ctx, s, uid)
	if err != nil {
		return fmt.Errorf("the GPUs of user %d's last booking are not handed over yet, "+
			"because it is not known whether that user can still open them: %w", uid, err)
	}
	allowed := state.IndexesOf(s.Allowed(uid, false))
	if open = slices.DeleteFunc(open, func(index int) bool { return slices.Contains(allowed, index) }); len(open) > 0 {
		return fmt.Errorf("user %d can still open %s, although systemd was told to take that access away",
			uid, open.Phrase())
	}
	return nil
}

// takeScan puts a finished scan into the state. One from before a reload or a change of the devices is made again.
func (l *loop) takeScan() *scan {
	s := l.scans.finished
	if l.scans.finished = nil; s == nil {
		return nil
	}
	if s.generation != l.generation {
		l.scans.waiting = append(s.requests, l.scans.waiting...)
		return nil
	}
	for uid, err := range s.proofs {
		l.users.get(uid).update(func(status *userStatus) {
			if status.proofErr = err; err == nil {
				status.proven = s.closed[uid]
			} else {
				status.generation = 0 // so that the rule is sent again
			}
		})
	}
	if l.state.Holders.Err = s.err; s.err == nil {
		l.state.Holders = state.Holders{Scan: s.found, At: s.started}
		l.state.Holders.Verdicts = l.reaper.Stamp(l.state.Judge())
	}
	return s
}

// shutOut reports whether a user was known to have lost their past bookings' GPUs before a scan started.
// That takes a rule which was in force then, and has not been sent again since.
func (l *loop) shutOut(s *scan, uid api.UID) bool {
	if uid == 0 || !l.state.Policy.Enforce {
		return true
	}
	send, closed := s.closed[uid]
	status := l.users.get(uid).status()
	return closed && s.proofs[uid] == nil && status.sends == send && status.inForce(l.target.Load(), uid)
}
