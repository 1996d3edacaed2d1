package engine

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/notify"
)

// holderMessageID marks the journal's entries about holders without a claim.
const holderMessageID = "5b0e8a3d41c7496f9a26d1f7c3e08b54"

// judge judges the holders by the calendar as it now is. Since signals go out in the same step,
// no claim can be made between a verdict and its signal.
func (l *loop) judge(s *scan) {
	verdicts := l.state.Judge()
	if s.succeeded() {
		events := map[purpose][]holders.Event{}
		for _, purpose := range []purpose{forDryRun, forReaping} {
			if s.isFor(purpose) {
				events[purpose] = l.reaper.Pass(verdicts, l.state.Policy.Strays, time.Now(), purpose == forDryRun)
			}
		}
		for _, request := range s.requests {
			request.events = events[request.purpose]
		}
		l.record(events[forReaping])
	}
	l.state.Holders.Verdicts = l.reaper.Stamp(verdicts)
	if s.succeeded() && s.isFor(forReaping) {
		l.announceWaits()
	}
}

// record logs each event, keeps the signals for "sessiond why", and sends each user one notice.
func (l *loop) record(events []holders.Event) {
	var kills []api.Kill
	lines, pids := map[api.UID][]string{}, map[api.UID][]int{}
	for _, e := range events {
		line, signal := fmt.Sprintf("%s: %s; %s.", e.Phrase(), e.Reason, e.Fate()), unix.SignalName(e.Signal)
		l.parts.Log.Warn(line, "MESSAGE_ID", holderMessageID, "SESSIOND_PID", e.PID, "SESSIOND_USER", e.User,
			"SESSIOND_UID", e.UID, "SESSIOND_GPUS", e.GPU, "SESSIOND_STANDING", e.Standing, "SESSIOND_STAGE", e.Stage,
			"SESSIOND_CONTAINER", e.Container)
		if e.Err != nil {
			l.parts.Log.Error(fmt.Sprintf("cannot send process %d %s: %v", e.PID, signal, e.Err))
		} else if e.Signal != 0 {
			kills = append(kills, api.Kill{
				Time: l.state.Now, Signal: signal, PID: e.PID, UID: e.UID, Name: e.Name, Reason: e.Reason,
			})
		}
		lines[e.UID], pids[e.UID] = append(lines[e.UID], line), append(pids[e.UID], e.PID)
	}
	if kills != nil {
		signals := map[string]int{}
		maps.Copy(signals, l.signals)
		for _, kill := range kills {
			signals[kill.Signal]++
		}
		l.signals, l.killErr = signals, l.parts.Store.RecordKills(kills)
	}
	for _, uid := range slices.Sorted(maps.Keys(lines)) {
		if l.state.Policy.Enforce {
			n := notify.Holding(uid, pids[uid], lines[uid])
			n.Runs = l.runsOf(pids[uid])
			l.Tell(n)
		}
	}
}

// runsOf returns the runs that holders are part of, whether or not their bookings have ended.
func (l *loop) runsOf(pids []int) (runs []api.BookingID) {
	for _, p := range l.state.Holders.Holders {
		if slices.Contains(pids, p.ID.PID) {
			runs = append(runs, gate.Scope{Name: p.Place.Leaf()}.Run())
		}
	}
	return runs
}
