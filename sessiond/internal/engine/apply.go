package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/notify"
)

const (
	lookupTimeout = 5 * time.Second
	// placingWait is how long the loop waits for a user's login before it leaves their rule due.
	placingWait = time.Second
)

// duty is a part of applying a state. It is done when it is due, and tried again for as long as it fails.
type duty struct {
	due bool
	err error
}

func (d *duty) do(retry bool, work func() error) {
	if d.due || d.err != nil && retry {
		d.due, d.err = false, work()
	}
}

// apply makes the machine agree with the state. Lookups outlast it, and run under background.
func (l *loop) apply(ctx, background context.Context, changed bool) {
	retry, newRound := time.Since(l.lastRetry) >= tick/2, time.Since(l.lastRound) >= round
	if retry {
		l.lastRetry = time.Now()
	}
	if newRound {
		l.lastRound = time.Now()
	}
	s := new(l.state)

	// The module must be able to read of a grant by the time that a login has it.
	l.files.due = l.files.due || changed
	diskMended := s.SaveErr == nil && l.Snapshot().SaveErr != nil
	l.files.do(retry || diskMended, func() error { return l.parts.Gate.Publish(s) })
	t := &target{s, s.Rules(), l.generation, l.reloads}
	l.target.Store(t)

	l.listing.do(retry, func() error { return l.listUsers(ctx) })
	l.addBookers()
	for _, u := range l.users.all() {
		l.lookUp(background, u, t, newRound)
		l.applyRule(ctx, u, t, retry, newRound)
	}

	// Laying the floor reloads systemd, which is too costly to try each second.
	l.floor.due = l.floor.due || newRound && l.parts.Gate.CheckFloor(s, l.unknownUnits) != nil
	l.floor.do(newRound, func() (err error) {
		l.unknownUnits, err = l.parts.Gate.SetFloor(ctx, s)
		return err
	})
	l.throttle(ctx, retry)
}

func (l *loop) listUsers(ctx context.Context) error {
	uids, err := l.parts.Gate.Users(ctx)
	if err != nil {
		return err
	}
	first := l.inherited == nil
	if first {
		l.inherited = map[api.UID]bool{}
	}
	for _, uid := range uids {
		if l.needsRule(uid); first {
			l.inherited[uid] = true
		}
	}
	return nil
}

func (l *loop) needsRule(uid api.UID) {
	if uid != 0 {
		l.users.get(uid).update(func(s *userStatus) { s.hasSlice = true })
	}
}

// addBookers also adds those who wait, so that they have been looked up by the time that their turn comes.
func (l *loop) addBookers() {
	calendar := l.state.InForce()
	for i := range calendar.Bookings {
		if b := &calendar.Bookings[i]; b.State == api.Active {
			for _, uid := range b.Users() {
				l.needsRule(uid)
			}
		} else if b.UID != 0 {
			l.users.get(b.UID)
		}
	}
	for _, leftover := range calendar.Leftovers {
		l.needsRule(leftover.UID)
	}
}

// lookUp asks in the background whether a user is exempt. Until the answer comes, the last one holds.
func (l *loop) lookUp(ctx context.Context, u *user, t *target, again bool) {
	if status := u.status(); status.lookingUp || status.reloads == t.reloads && (status.lookupErr == nil || !again) {
		return
	}
	u.update(func(s *userStatus) { s.lookingUp = true })
	go func() {
		lookup, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		exempt, err := l.parts.Accounts.Exemption(lookup, t.Policy.Exempt.Accounts, u.uid)
		l.post(ctx, func(*loop) {
			u.noteExemption(t, exempt, err)
			u.update(func(s *userStatus) { s.lookingUp = false })
		})
	}()
}

// applyRule waits for a user's first lookup, so that a restart does not take an exempt user's GPUs for a moment.
func (l *loop) applyRule(ctx context.Context, u *user, t *target, retry, check bool) {
	status := u.status()
	if !status.hasSlice || status.reloads == 0 && t.Policy.Enforce {
		return
	}
	if check && t.Policy.Enforce && status.inForce(t, u.uid) {
		l.checkRule(u)
		status = u.status()
	}
	failed, wait := status.err != nil && status.tried(t, u.uid), placingWait
	if errors.As(status.err, new(placingError)) { // it has been waited for once
		failed, wait = true, placingWait/100
	}
	if !status.inForce(t, u.uid) && (retry || !failed) {
		if err := l.sendRule(ctx, u, wait); errors.As(err, new(placingError)) {
			u.update(func(s *userStatus) { s.err = err })
		}
	}
	if u.status().inForce(t, u.uid) {
		delete(l.inherited, u.uid)
	}
}

// checkRule finds a rule that someone else has changed or removed, and makes it due.
func (l *loop) checkRule(u *user) {
	if !u.access.TryAcquire(wholeAccess) { // it is checked next round
		return
	}
	defer u.access.Release(wholeAccess)
	if l.parts.Gate.CheckUser(u.uid, u.status().rule) != nil {
		u.update(func(s *userStatus) { s.sent = false })
	}
}

// throttle runs at each step of an exclusive booking, for those who have logged in since.
func (l *loop) throttle(ctx context.Context, retry bool) {
	b, exclusive := l.state.Exclusive()
	l.throttling.due = l.throttling.due || exclusive
	l.throttling.do(retry, func() error {
		change, err := l.parts.Gate.Throttle(ctx, &l.state, func(uid api.UID) (is, known bool) {
			status := l.users.get(uid).status()
			return status.exempt, status.reloads > 0
		})
		for _, uid := range change.After {
			if exclusive && !slices.Contains(change.Before, uid) {
				l.Tell(notify.Throttled(uid, b))
			}
		}
		for _, uid := range change.Before {
			if !slices.Contains(change.After, uid) {
				l.Tell(notify.Unthrottled(uid))
			}
		}
		return err
	})
	l.throttling.due = exclusive // so that the step after its end frees them
}
