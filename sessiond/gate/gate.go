package gate

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// Gate applies rules to systemd's units.
type Gate struct {
	systemd *Systemd

	mu    sync.Mutex
	users map[api.UID]*user

	quotas map[string]Quota // that Throttle has sent
}

// user remembers a user's rule, which spares each login a call: runtime properties outlive the slice.
type user struct {
	sync.Mutex
	rule Rule
}

// New returns a gate that works through conn.
func New(conn *Systemd) *Gate {
	return &Gate{systemd: conn, users: map[api.UID]*user{}, quotas: map[string]Quota{}}
}

// Forget makes the gate send every rule again. systemd resolves globs only when it is sent them.
func (g *Gate) Forget() {
	g.mu.Lock()
	defer g.mu.Unlock()
	clear(g.users)
}

// Knows reports whether systemd took the last rule that a user was given, and Forget has not been called since.
func (g *Gate) Knows(uid api.UID) bool { return g.ruleOf(uid).allow != nil }

// Frees reports whether a user's rule opens everything.
func (g *Gate) Frees(uid api.UID) bool {
	rule := g.ruleOf(uid)
	return rule.allow != nil && rule.unrestricted()
}

func (g *Gate) ruleOf(uid api.UID) Rule {
	user := g.user(uid)
	user.Lock()
	defer user.Unlock()
	return user.rule
}

func (g *Gate) user(uid api.UID) *user {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.users[uid] == nil {
		g.users[uid] = &user{}
	}
	return g.users[uid]
}

// SetUser applies a rule to a user's slice and to each of their logins, unless they have it.
func (g *Gate) SetUser(ctx context.Context, uid api.UID, rule Rule) error {
	user := g.user(uid)
	user.Lock()
	defer user.Unlock()
	if user.rule.Equal(rule) {
		return nil
	}
	return g.send(ctx, uid, user, rule)
}

// ResendUser is SetUser, also if they should have the rule already.
func (g *Gate) ResendUser(ctx context.Context, uid api.UID, rule Rule) error {
	user := g.user(uid)
	user.Lock()
	defer user.Unlock()
	return g.send(ctx, uid, user, rule)
}

func (g *Gate) send(ctx context.Context, uid api.UID, user *user, rule Rule) error {
	user.rule = Rule{}
	err := g.set(ctx, process.SliceOf(uid), rule)
	for _, scope := range append(scopesUnder(process.SliceOf(uid)), detachedRuns(uid)...) {
		if scopeErr := g.setProperty(ctx, scope.Name, rule.of(scope.Name)); scopeErr != nil && scope.Exists() {
			err = errors.Join(err, scopeErr)
		}
	}
	if err == nil {
		user.rule = rule
	}
	return err
}

// Place puts a login under its user's rule: in the scope that logind made for it, or in a new one.
// open is what the kernel lets the login open so far, or nil if that is not known.
func (g *Gate) Place(ctx context.Context, pid int, uid api.UID, rule Rule, open []api.Device) (Scope, error) {
	if err := g.SetUser(ctx, uid, rule); err != nil {
		return Scope{}, err
	}
	if scope, confined := ConfinedBySlice(pid, uid, rule, open); confined {
		return scope, g.SendScopeRule(ctx, scope, rule)
	}
	scope, found := scopeOf(pid, uid)
	var err error
	if found {
		err = g.setProperty(ctx, scope.Name, rule.of(scope.Name))
	} else {
		scope = Scope{uid, api.LoginScope(pid)}
		err = g.startScope(ctx, scope, fmt.Sprintf("Login of user %d", uid), pid, rule)
	}
	if err != nil {
		return Scope{}, err
	}
	// The slice may have started with this login, after SetUser.
	return scope, mendLegacy(slicePath(uid), rule)
}

// ConfinedBySlice returns a login's scope, and whether the login can go on before that has its rule. On cgroup v1 it
// cannot: systemd gathers a scope's processes when it gets a rule, also out of their job.
func ConfinedBySlice(pid int, uid api.UID, rule Rule, open []api.Device) (Scope, bool) {
	if process.CgroupV1() || open == nil || rule.closesAny(open) {
		return Scope{}, false
	}
	return scopeOf(pid, uid)
}

// SendScopeRule gives a scope its user's rule, and does not wait for systemd to apply it.
func (g *Gate) SendScopeRule(ctx context.Context, scope Scope, rule Rule) error {
	return g.systemd.sendDeviceAllow(ctx, scope.Name, rule.of(scope.Name).allow, dbus.FlagNoReplyExpected)
}

// PlaceRun moves a process into a scope of its own, under the rule for one of its user's runs.
func (g *Gate) PlaceRun(ctx context.Context, pid int, uid api.UID, id api.BookingID, rule Rule) error {
	scope := Scope{uid, fmt.Sprintf("%s%d-%.6s.scope", runPrefix, id, rand.Text())}
	return g.startScope(ctx, scope, fmt.Sprintf("Command of booking %d", id), pid, rule.of(scope.Name))
}

func (g *Gate) startScope(ctx context.Context, scope Scope, description string, pid int, rule Rule) error {
	properties := []systemd.Property{
		systemd.PropDescription(description),
		systemd.PropSlice(process.SliceOf(scope.UID)),
		systemd.PropPids(uint32(pid)),
		deviceAllow(rule.allow),
		// The rest is as logind has it.
		{Name: "SendSIGHUP", Value: dbus.MakeVariant(true)},
		{Name: "TasksMax", Value: dbus.MakeVariant(^uint64(0))},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
		{Name: "OOMPolicy", Value: dbus.MakeVariant("continue")},
	}
	start := func(done chan<- string) (int, error) {
		return g.systemd.StartTransientUnitContext(ctx, scope.Name, "fail", properties, done)
	}
	err := RunJob(ctx, start)
	if busErr, _ := errors.AsType[dbus.Error](err); busErr.Name == "org.freedesktop.DBus.Error.PropertyReadOnly" {
		properties = properties[:len(properties)-1] // before systemd 253, scopes had no OOMPolicy
		err = RunJob(ctx, start)
	}
	if err != nil {
		return fmt.Errorf("starting %s: %w", scope.Name, err)
	}
	return leaveLegacyJob(pid)
}

// set applies a rule to a unit and all that is under it.
func (g *Gate) set(ctx context.Context, unit string, rule Rule) error {
	if err := g.setProperty(ctx, unit, rule); err != nil || !process.CgroupV1() {
		return err
	}
	property, err := g.systemd.GetUnitTypePropertyContext(ctx, unit, unitKind(unit), "ControlGroup")
	if err != nil {
		return err
	}
	if cgroup, _ := property.Value.Value().(string); cgroup != "" {
		return mendLegacy(cgroup, rule)
	}
	return nil
}

func (g *Gate) setProperty(ctx context.Context, unit string, rule Rule) error {
	return g.systemd.sendDeviceAllow(ctx, unit, rule.allow, 0)
}
