package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

const (
	// Both stay well under the unit's WatchdogSec. What is left undone is tried again.
	reconcileTimeout = 20 * time.Second
	lookupTimeout    = 5 * time.Second
)

// view is what decisions are made from. It is replaced, never changed.
type view struct {
	policy    policy.Policy
	noPolicy  bool  // the daemon has not seen a good file, and runs on policy.Closed
	policyErr error // why the file was last turned down

	inventory    gpu.Inventory
	inventoryErr error
}

func (v *view) rule(exempt bool) gate.Rule {
	if exempt {
		return gate.Unrestricted(v.inventory)
	}
	return gate.Granting(v.inventory, v.inventory.Select(false), v.policy.GPUs.AllowControl)
}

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
	d.health.Store(&health{})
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
	next.policy, next.noPolicy = loaded, false
	d.watcher.changed()
	d.gate.Forget() // so that a reload also mends a unit that someone else has changed
	d.reconcile(ctx, next)
	d.log.infof("reloaded %s", policy.File)
	return nil
}

func (v *view) policyInForce() string {
	if v.noPolicy {
		return "The GPUs stay closed until the file is mended and reloaded."
	}
	return "The policy in force is unchanged."
}

// followDrivers reconciles if a driver or a GPU has come or gone.
func (d *daemon) followDrivers(ctx context.Context, regardless bool) {
	d.reconciling.Lock()
	defer d.reconciling.Unlock()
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
	if errors.Join(err, d.setUsers(ctx, d.view.Load(), slices.DeleteFunc(users, d.gate.Knows))) != nil {
		last := *d.health.Load()
		last.retry = true
		d.health.Store(&last)
	}
}

// reconcile makes next, with a fresh inventory, the view, and makes systemd agree with it.
func (d *daemon) reconcile(ctx context.Context, next view) {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	var unmatched []string
	next.inventory, next.inventoryErr = d.watcher.inventory()
	next.inventory, unmatched = next.inventory.Unmanage(next.policy.GPUs.Unmanaged)
	d.log.setLevel(next.policy.LogLevel)

	err := errors.Join(next.inventoryErr, d.prepareDriver(ctx, &next), d.publish(&next))
	users, listErr := d.gate.Users(ctx)
	err = errors.Join(err, listErr, d.setUsers(ctx, &next, users))
	unknownUnits, unitsErr := d.gate.ConfineUnits(ctx, next.policy.Login.ConfineUnits, next.rule(false), next.inventory)

	var h health
	if err = errors.Join(err, unitsErr); err != nil {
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
}

// publish makes next the view, for the daemon and for the module.
func (d *daemon) publish(next *view) error {
	d.placing.Lock()
	defer d.placing.Unlock()
	d.view.Store(next)
	err := gate.MakeProbeNodes(next.inventory.Select(true))
	if next.noPolicy {
		return err
	}
	return errors.Join(err, writeDocument(api.FallbackFile, next.policy.Fallback()))
}

// setUsers gives each user their rule. One who cannot be looked up is not exempt.
func (d *daemon) setUsers(ctx context.Context, v *view, users []api.UID) (err error) {
	lookups, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	rules := make([]gate.Rule, len(users))
	for i, uid := range users {
		exempt, lookupErr := v.policy.Exempt.Covers(lookups, uid)
		rules[i], err = v.rule(exempt), errors.Join(err, lookupErr)
	}
	for i, uid := range users {
		err = errors.Join(err, d.gate.SetUser(ctx, uid, rules[i]))
	}
	return err
}

// prepareDriver readies the cards that users may open. CUDA would load nvidia-uvm on first use,
// but that first run would fail: no rule can name a driver before it has a major.
func (d *daemon) prepareDriver(ctx context.Context, v *view) error {
	open := v.inventory.Select(false)
	if _, loaded := v.inventory.Shared[gpu.UVM]; !loaded && len(open) > 0 {
		if _, err := d.systemd.StartUnitContext(ctx, "modprobe@"+gpu.UVM+".service", "replace", nil); err != nil {
			d.log.warnf("cannot load %s: %v", gpu.UVM, err)
		}
	}
	return v.inventory.MakeNodes(open)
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
	d.notify("STATUS=" + status)
}
