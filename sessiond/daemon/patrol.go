package daemon

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
)

// patrol is one pass: it scans, hands over what is clear, and moves on what has no claim.
// It runs with d.reconciling held, so that no claim can be made between a verdict and its signal.
func (d *daemon) patrol(ctx context.Context) ([]holders.Event, error) {
	d.clerk.patrolled = time.Now()
	if err := d.look(ctx); err != nil {
		return nil, err
	}
	d.handOver(ctx)
	v, seen := d.view.Load(), *d.seen.Load()
	verdicts := d.judge(ctx, v, seen.findings) // again, as a booking may have moved to other GPUs
	events := d.reaper.Pass(verdicts, v.policy.Strays, time.Now(), false)
	seen.verdicts = d.reaper.Stamp(verdicts)
	d.seen.Store(&seen)
	if events != nil {
		nudge(d.woken)
	}
	d.recordEvents(events)
	d.announceWaits()
	return events, nil
}

func (d *daemon) reap(ctx context.Context, dryRun bool) (api.Pass, error) {
	d.reconciling.Lock()
	defer d.reconciling.Unlock()
	var events []holders.Event
	var err error
	if !dryRun {
		events, err = d.patrol(ctx)
	} else if err = d.look(ctx); err == nil {
		v := d.view.Load()
		events = d.reaper.Pass(d.judge(ctx, v, d.seen.Load().findings), v.policy.Strays, time.Now(), true)
	}
	pass := api.Pass{Version: api.ReportVersion, DryRun: dryRun, Strays: []api.Holder{}}
	for _, verdict := range d.seen.Load().verdicts {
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
	return pass, err
}

// recordEvents logs each event, keeps the signals for "sessiond why", and sends each user one notice.
func (d *daemon) recordEvents(events []holders.Event) {
	var kills []api.Kill
	lines, pids := map[api.UID][]string{}, map[api.UID][]int{}
	for _, e := range events {
		line := fmt.Sprintf("%s: %s; %s.", e.Phrase(), e.Reason, e.Fate())
		fields := map[string]string{
			"MESSAGE_ID": "5b0e8a3d41c7496f9a26d1f7c3e08b54", "SESSIOND_PID": strconv.Itoa(e.PID),
			"SESSIOND_USER": e.User, "SESSIOND_UID": e.UID.String(), "SESSIOND_GPUS": strconv.Itoa(e.GPU),
			"SESSIOND_STANDING": string(e.Standing), "SESSIOND_STAGE": string(e.Stage), "SESSIOND_CONTAINER": e.Container.String(),
		}
		d.log.send(journal.PriWarning, line, fields)
		if e.Err != nil {
			d.log.errorf("cannot send process %d %s: %v", e.PID, unix.SignalName(e.Signal), e.Err)
		} else if e.Signal != 0 {
			kills = append(kills, api.Kill{Time: time.Now().Truncate(time.Second), Signal: unix.SignalName(e.Signal), PID: e.PID, UID: e.UID, Name: e.Name, Reason: e.Reason})
		}
		lines[e.UID], pids[e.UID] = append(lines[e.UID], line), append(pids[e.UID], e.PID)
	}
	d.counts.kill(kills)
	if err := keepKills(kills); err != nil {
		d.log.warnf("%v", err)
	}
	if !d.view.Load().policy.Enforce {
		return
	}
	for uid := range lines {
		d.tell(notice{Event: "holder", UID: uid, PIDs: pids[uid]}, "%s", strings.Join(fewOf(lines[uid]), "\n"))
	}
}
