package daemon

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
)

// sighting is who held the GPUs at one time. It is replaced, never changed.
type sighting struct {
	at       time.Time
	findings holders.Findings
	verdicts []holders.Verdict
	laterErr error // why there is no newer one
}

// shows reports whether a booking's user, or a container that may be theirs, held one of its GPUs.
func (s *sighting) shows(b booking.Booking) bool {
	return slices.ContainsFunc(s.verdicts, func(v holders.Verdict) bool {
		return v.Card.In(b.GPUs) && (v.UID == b.UID && v.Standing != api.Service || v.Standing == api.Container)
	})
}

// look scans for holders, and keeps what it finds. It runs with d.reconciling held.
func (d *daemon) look(ctx context.Context) error {
	v, next := d.view.Load(), sighting{at: time.Now()}
	err := v.inventoryErr
	if err == nil {
		next.findings, err = d.scanner.Scan(v.inventory.Nodes())
	}
	if err != nil {
		next = *d.seen.Load()
		next.laterErr = err
		d.seen.Store(&next)
		return err
	}
	// The daemon's own nvidia-smi is no news.
	next.findings.Holders = slices.DeleteFunc(next.findings.Holders, func(p holders.Process) bool { return p.Place.Leaf() == "sessiond.service" })
	next.verdicts = d.reaper.Stamp(d.judge(ctx, v, next.findings))
	d.seen.Store(&next)
	return nil
}

// lookAgain freshens the sighting for a user's sake, unless the daemon is busy or has just looked.
func (d *daemon) lookAgain(ctx context.Context) {
	const fresh = 200 * time.Millisecond
	if time.Since(d.seen.Load().at) > fresh && d.reconciling.TryLock() {
		defer d.reconciling.Unlock()
		_ = d.look(ctx) // the sighting keeps the error
	}
}

func (d *daemon) judge(ctx context.Context, v *view, findings holders.Findings) []holders.Verdict {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	jobs := sync.OnceValues(func() ([]jobClaim, bool) { return d.jobClaims(ctx, v) })
	facts := holders.Facts{
		Policy: v.policy, Cards: v.inventory.Cards, Calendar: v.inForce(),
		Account: holders.LookUpAccounts(ctx, v.policy),
		AtSeat:  func(uid api.UID) bool { return d.atSeat(ctx, uid) },
		JobMayHave: func(card gpu.Card) bool {
			claims, complete := jobs()
			return !complete || slices.ContainsFunc(claims, func(job jobClaim) bool { return slices.Contains(job.gpus, card.Index) })
		},
	}
	if v.storeErr != nil {
		facts.Doubt = "the bookings cannot be read, and it may have one"
	}
	return holders.Judge(findings.Holders, facts)
}

// atSeat asks logind. Where that does not answer, the user may be.
func (d *daemon) atSeat(ctx context.Context, uid api.UID) bool {
	type session struct {
		ID         string
		UID        uint32
		User, Seat string
		Path       dbus.ObjectPath
	}
	var sessions []session
	err := d.bus.Object(logind, "/org/freedesktop/login1").CallWithContext(ctx, logind+".Manager.ListSessions", 0).Store(&sessions)
	return err != nil || slices.ContainsFunc(sessions, func(s session) bool { return api.UID(s.UID) == uid && s.Seat != "" })
}
