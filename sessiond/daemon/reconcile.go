package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

const (
	// Both stay well under the unit's WatchdogSec. What is left undone is tried again.
	reconcileTimeout = 20 * time.Second
	lookupTimeout    = 5 * time.Second
)

// health is what the last reconcile has to tell the admin.
type health struct {
	problems []string
	warnings []string
	retry    bool
}

func (d *daemon) start(ctx context.Context) {
	d.reconciling.Lock()
	defer d.reconciling.Unlock()
	var next view
	if next.policy, next.policyErr = policy.Load(policy.File); next.policyErr != nil {
		last, _ := api.ReadFallback(api.FallbackFile) // without one, only root is exempt
		next.policy, next.noPolicy = policy.Closed(last), true
		next.policy.Login.ConfineUnits = gate.ConfinedUnits()
		d.log.errorf("%v\n%s", next.policyErr, next.policyInForce())
	}
	next.mode = next.policy.Authority()
	next.calendar, next.storeErr = booking.SystemStore.Load()
	d.health.Store(&health{})
	d.seen.Store(&sighting{at: time.Now()})
	d.watcher.changed()
	d.reconcile(ctx, next)
}

// reload puts the policy file in force. A bad file changes nothing.
func (d *daemon) reload(ctx context.Context) error {
	d.reconciling.Lock()
	defer d.reconciling.Unlock()
	next := *d.view.Load()
	loaded, err := policy.Load(policy.File)
	if next.policyErr = err; err != nil {
		d.view.Store(&next)
		d.log.errorf("%v\n%s", err, next.policyInForce())
		return fmt.Errorf("%w\n%s", err, next.policyInForce())
	}
	next.policy, next.noPolicy, next.mode = loaded, false, loaded.Authority()
	if next.storeErr != nil {
		next.calendar, next.storeErr = booking.SystemStore.Load()
	}
	d.watcher.changed()
	d.gate.Forget() // so that a reload also mends a unit that someone else has changed
	d.reconcile(ctx, next)
	d.log.infof("reloaded %s", policy.File)
	return nil
}

// followDrivers reconciles if a driver or a GPU has come or gone.
func (d *daemon) followDrivers(ctx context.Context, regardless bool) {
	d.reconciling.Lock()
	defer d.reconciling.Unlock()
	d.survey(ctx, regardless)
}

// survey is followDrivers with d.reconciling held.
func (d *daemon) survey(ctx context.Context, regardless bool) {
	changed := d.watcher.changed()
	if changed {
		d.gate.Forget()
	}
	if changed || regardless {
		d.reconcile(ctx, *d.view.Load())
	}
}

// admitNewUsers gives their rule to the slices that have only the floor so far.
func (d *daemon) admitNewUsers(ctx context.Context) {
	d.reconciling.Lock()
	defer d.reconciling.Unlock()
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	users, err := d.gate.Users(ctx)
	d.retryAfter(errors.Join(err, d.setUsers(ctx, d.view.Load(), slices.DeleteFunc(users, d.gate.Knows))))
}

// retryAfter has a whole reconcile mend what a part of one has failed at.
func (d *daemon) retryAfter(err error) {
	if err != nil {
		h := *d.health.Load()
		h.problems, h.retry = slices.Concat(h.problems, strings.Split(err.Error(), "\n")), true
		h.problems = slices.Compact(slices.Sorted(slices.Values(h.problems)))
		d.report(d.view.Load(), &h)
	}
}

// reconcile makes next, with a fresh inventory, the view, and makes systemd agree with it.
func (d *daemon) reconcile(ctx context.Context, next view) {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	d.log.setLevel(next.policy.LogLevel)
	unmatched := d.takeInventory(&next)
	if d.loadUVM(ctx, &next) {
		d.watcher.changed()
		d.gate.Forget()
		unmatched = d.takeInventory(&next)
	}
	// A booking that ran out while the daemon was away must not be granted until the next tick, which saves this.
	before := next
	if next.calendar = next.calendar.Clone(); next.mode == policy.ModeBooking {
		next.calendar.Pass(d.ground(&next))
	}
	d.clerk.shaken = true

	last, _ := api.ReadFallback(api.FallbackFile) // without one, it is for "sessiond enable" to lay the floor
	err := errors.Join(next.inventoryErr, next.inventory.MakeNodes(next.openCards()), d.publish(&next), d.followEnforce(ctx, &next, last.Audit))
	users, listErr := d.gate.Users(ctx)
	err = errors.Join(err, listErr, d.setUsers(ctx, &next, append(users, next.bookers()...)))
	unknownUnits, unitsErr := d.gate.ConfineUnits(ctx, next.confinedUnits(), next.unclaimedRule(), next.inventory)

	var h health
	if err = errors.Join(err, unitsErr, next.storeErr, d.throttle(ctx, &next)); err != nil {
		h.problems, h.retry = strings.Split(err.Error(), "\n"), true
	}
	for _, name := range unmatched {
		h.warnings = append(h.warnings, "gpus.unmanaged: this machine has no GPU "+name)
		// The driver may learn a UUID later, with no other sign.
		h.retry = h.retry || slices.ContainsFunc(next.inventory.Cards, func(c gpu.Card) bool { return c.UUID == "" })
	}
	for _, unit := range unknownUnits {
		h.warnings = append(h.warnings, "login.confine_units: this machine has no unit "+unit)
	}
	d.report(&next, &h)
	d.announce(&before, &next, next.calendar.Unfiled[len(before.calendar.Unfiled):])
}

// followEnforce lifts every filter while the policy only audits, and lays the floor when that ends.
func (d *daemon) followEnforce(ctx context.Context, v *view, wasAuditing bool) error {
	switch {
	case !v.policy.Enforce && gate.FloorIsLaid():
		return d.gate.Lift(ctx, v.inventory)
	case v.policy.Enforce && wasAuditing:
		return errors.Join(gate.LayFloor(), d.systemd.ReloadContext(ctx))
	}
	return nil
}

func (d *daemon) takeInventory(v *view) (unmatched []string) {
	v.inventory, v.inventoryErr = d.watcher.inventory()
	v.inventory, unmatched = v.inventory.Unmanage(v.policy.GPUs.Unmanaged)
	return unmatched
}

// publish makes next the view, for the daemon and for the module.
func (d *daemon) publish(next *view) error {
	d.placing.Lock()
	defer d.placing.Unlock()
	d.view.Store(next)
	nudge(d.woken)
	err := gate.MakeProbeNodes(next.inventory.Select(true))
	return errors.Join(err, writeDocument(api.FallbackFile, next.fallback()))
}

// setUsers gives each user their rule. One who cannot be looked up is not exempt.
func (d *daemon) setUsers(ctx context.Context, v *view, users []api.UID) (err error) {
	if !v.policy.Enforce {
		return nil
	}
	users = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(users))), func(uid api.UID) bool { return uid == 0 })
	lookups, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	rules := make([]gate.Rule, len(users))
	for i, uid := range users {
		exempt, lookupErr := v.policy.Exempt.Exempts(lookups, uid)
		rules[i], err = v.rule(uid, exempt), errors.Join(err, lookupErr)
	}
	for i, uid := range users {
		err = errors.Join(err, d.gate.SetUser(ctx, uid, rules[i]))
	}
	return err
}

// loadUVM reports whether it had to. CUDA would load nvidia-uvm on first use, but that first run
// would fail: no rule can name a driver before it has a major.
func (d *daemon) loadUVM(ctx context.Context, v *view) bool {
	if !v.lacksUVM() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	err := gate.RunJob(ctx, func(done chan<- string) (int, error) {
		return d.systemd.StartUnitContext(ctx, gpu.LoadUVMUnit, "replace", done)
	})
	if err != nil {
		d.log.warnf("cannot load %s: %v", gpu.UVM, err)
	}
	return err == nil
}

// report stores h, and logs what is new in it.
func (d *daemon) report(v *view, h *health) {
	last := d.health.Swap(h)
	for _, problem := range h.problems {
		if !slices.Contains(last.problems, problem) {
			d.log.errorf("%s", problem)
		}
	}
	for _, warning := range h.warnings {
		if !slices.Contains(last.warnings, warning) {
			d.log.warnf("%s", warning)
		}
	}
	status := fmt.Sprintf("Managing %d of %d GPUs", len(v.inventory.Select(true)), len(v.inventory.Cards))
	if v.noPolicy {
		status = "Bad policy file; the GPUs are closed"
	}
	d.tellSystemd("STATUS=" + status)
}
