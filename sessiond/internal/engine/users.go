package engine

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/nss"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

// target is the state whose rules are being applied. It is ahead of the snapshot during a step.
type target struct {
	*state.State
	rules               state.Rules
	generation, reloads int
}

// user is shared between the loop and that user's logins. Nobody else's login waits for it.
type user struct {
	uid api.UID
	// access is taken whole to change the rule, and in part to put a process under it.
	// So a change of the rule finds every scope that was given the rule before.
	access *semaphore.Weighted

	mu sync.Mutex
	userStatus
}

const wholeAccess = 1 << 30

type userStatus struct {
	hasSlice bool // else they only have a booking for later, and need no rule yet

	exempt    bool
	list      api.Accounts // that they were last looked up in
	reloads   int          // of that list's policy; 0 before the first answer
	lookupErr error        // why it could not be told

	rule       gate.Rule // that was last tried
	generation int
	sends      int   // how often a rule was tried
	sent       bool  // systemd has the rule now
	err        error // why the rule is still due

	// Only the loop changes these.
	lookingUp bool
	proven    int // the send that the kernel has confirmed
	proofErr  error
}

func (u *user) status() userStatus {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.userStatus
}

func (u *user) update(change func(*userStatus)) {
	u.mu.Lock()
	defer u.mu.Unlock()
	change(&u.userStatus)
}

// noteExemption drops an answer that is about an older policy than the last one. A lookup that fails exempts
// nobody anew, but neither does it take the GPUs from a user whom the same list was last found to exempt.
func (u *user) noteExemption(t *target, exempt bool, err error) {
	list := t.Policy.Exempt.Accounts
	u.update(func(s *userStatus) {
		if t.reloads < s.reloads {
			return
		}
		if err != nil {
			exempt = s.exempt && !nss.Unknown(err) && reflect.DeepEqual(s.list, list)
		}
		s.reloads, s.list, s.exempt, s.lookupErr = t.reloads, list, exempt, err
	})
}

// tried reports whether the rule that was last tried is the one that t wants.
func (s userStatus) tried(t *target, uid api.UID) bool {
	return s.generation == t.generation && s.rule.Equal(t.rules.Of(uid, s.exempt))
}

func (s userStatus) inForce(t *target, uid api.UID) bool {
	return s.sent && s.err == nil && s.tried(t, uid)
}

type userTable struct {
	mu    sync.Mutex
	byUID map[api.UID]*user
}

func (t *userTable) get(uid api.UID) *user {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byUID == nil {
		t.byUID = map[api.UID]*user{}
	}
	if t.byUID[uid] == nil {
		t.byUID[uid] = &user{uid: uid, access: semaphore.NewWeighted(wholeAccess)}
	}
	return t.byUID[uid]
}

func (t *userTable) all() []*user {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(maps.Values(t.byUID), func(a, b *user) int { return cmp.Compare(a.uid, b.uid) })
}

// sendRule is the only way in which a user's rule changes. It works the rule out once it has sole access, so an
// older rule never follows a newer one. Its error means that systemd may not have the rule.
func (e *Engine) sendRule(ctx context.Context, u *user, wait time.Duration) error {
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if err := u.access.Acquire(waiting, wholeAccess); err != nil {
		return placingError{u.uid}
	}
	defer u.access.Release(wholeAccess)
	t, status := e.target.Load(), u.status()
	if status.inForce(t, u.uid) {
		return nil
	}
	rule := t.rules.Of(u.uid, status.exempt)
	u.update(func(s *userStatus) { s.rule, s.generation, s.sends, s.sent = rule, t.generation, s.sends+1, false })
	var sendErr, checkErr error
	if t.Policy.Enforce {
		if sendErr = e.parts.Gate.SetUser(ctx, u.uid, rule); sendErr == nil {
			checkErr = e.parts.Gate.CheckUser(u.uid, rule)
		}
	}
	u.update(func(s *userStatus) { s.sent, s.err = sendErr == nil, cmp.Or(sendErr, checkErr) })
	return sendErr
}

// placingError means that a user's rule cannot change, since one of their processes is being put under it.
type placingError struct{ uid api.UID }

func (e placingError) Error() string {
	return "systemd is slow to place a process of user " + e.uid.String() + ", so their GPUs cannot change yet"
}

// Placing is what a process is placed by.
type Placing struct {
	*state.State
	Rule      gate.Rule
	Exempt    bool
	LookupErr error // why it could not be told whether the user is exempt
}

// Place looks a user up, makes sure that their slice has its rule, and calls place while that rule cannot change.
// It does not go through the loop. The lookup may take half of the time that ctx has left.
func (e *Engine) Place(ctx context.Context, uid api.UID, place func(Placing) error) error {
	t := e.target.Load()
	if uid == 0 {
		return place(Placing{State: t.State, Rule: t.rules.Of(0, true), Exempt: true})
	}
	lookup, cancel := slow.Share(ctx, 2)
	defer cancel()
	u := e.users.get(uid)
	exempt, lookupErr := e.parts.Accounts.Exemption(lookup, t.Policy.Exempt.Accounts, uid)
	u.noteExemption(t, exempt, lookupErr)
	u.update(func(s *userStatus) { s.hasSlice = true })
	return e.WithRule(ctx, uid, place)
}

// WithRule is Place without the lookup, for a user who has just been through Place.
func (e *Engine) WithRule(ctx context.Context, uid api.UID, place func(Placing) error) error {
	for u := e.users.get(uid); ; {
		if err := u.access.Acquire(ctx, 1); err != nil {
			return err
		}
		if t, status := e.target.Load(), u.status(); status.sent && status.tried(t, uid) {
			defer u.access.Release(1)
			return place(Placing{t.State, status.rule, status.exempt, status.lookupErr})
		}
		u.access.Release(1)
		err := e.sendRule(ctx, u, api.MaxTimeout)
		if e.Wake(); err != nil { // for the snapshot, and to try again what has failed
			return err
		}
	}
}
