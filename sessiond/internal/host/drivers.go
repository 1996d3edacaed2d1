package host

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

// surveyInterval is how often the drivers are looked at while the kernel announces nothing.
const surveyInterval = 10 * time.Second

// Drivers tells an engine when a driver or a GPU has come or gone.
type Drivers struct {
	systemd *gate.Systemd

	mu        sync.Mutex
	inventory *inventory
	details   *details
	last      state.Devices // the inventory with its details
	untold    bool          // the engine does not have the last inventory
	triedUVM  bool          // since it was first found missing
}

// NewDrivers reads the first inventory.
func NewDrivers(manager *gate.Systemd, vendors gpu.Vendors) (*Drivers, state.Devices) {
	d := &Drivers{systemd: manager, inventory: newInventory(os.DirFS("/")), details: newDetails()}
	d.inventory.vendors = vendors
	d.read(true)
	return d, d.last
}

// read reports whether anything has changed.
func (d *Drivers) read(again bool) (changed bool) {
	if changed = d.inventory.read(again); changed {
		if err := d.inventory.last.Inventory.SharePartitions(); err != nil {
			slog.Warn("the list of the GPUs' partitions cannot be saved: " + err.Error())
		}
	}
	next := d.inventory.last
	next.Inventory = d.details.addTo(next.Inventory)
	changed, d.last = changed || !reflect.DeepEqual(next, d.last), next
	return changed
}

// Refresh brings the engine's inventory up to date, which is cheap if nothing has changed.
// With again it asks the driver and nvidia-smi about each GPU all the same.
func (d *Drivers) Refresh(ctx context.Context, e *engine.Engine, again bool) {
	if again {
		d.mu.Lock()
		d.details.askAgain()
		d.mu.Unlock()
	}
	d.refresh(ctx, e, again)
}

func (d *Drivers) refresh(ctx context.Context, e *engine.Engine, again bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tell(ctx, e, again)
	if !e.Snapshot().LacksUVM() {
		d.triedUVM = false
	} else if !d.triedUVM {
		d.loadUVM(ctx)
		d.tell(ctx, e, false)
		d.triedUVM = e.Snapshot().LacksUVM()
	}
}

func (d *Drivers) tell(ctx context.Context, e *engine.Engine, again bool) {
	if d.inventory.vendors = e.Snapshot().Policy.GPUs.Vendors(); d.read(again) {
		d.untold, d.triedUVM = true, false
	}
	d.untold = d.untold && e.SetDevices(ctx, d.last) != nil
}

// loadUVM does what CUDA would on first use. That first run would fail:
// no rule can name a driver before it has a major.
func (d *Drivers) loadUVM(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	err := gate.RunJob(ctx, func(done chan<- string) (int, error) {
		return d.systemd.StartUnitContext(ctx, gpu.LoadUVMUnit, "replace", done)
	})
	if err != nil {
		slog.Warn(fmt.Sprintf("cannot load %s: %v", gpu.UVM, err))
	}
}

// Follow refreshes until ctx ends.
func (d *Drivers) Follow(ctx context.Context, e *engine.Engine) {
	events, err := watchDevices()
	if err != nil {
		slog.Warn(fmt.Sprintf("new drivers are noticed only every %s: %v", surveyInterval, err))
	}
	var lastEvent time.Time
	for due := time.Now().Add(restBetweenSurveys(e.Snapshot())); ; {
		select {
		case <-ctx.Done():
			return
		case <-events:
			if lastEvent = time.Now(); time.Until(due) > time.Second/5 {
				due = lastEvent.Add(time.Second / 5)
			}
		case <-d.details.answered:
			d.refresh(ctx, e, false)
		case <-time.After(time.Until(due)):
			d.refresh(ctx, e, mayLearnMore(e.Snapshot()))
			if due = time.Now().Add(restBetweenSurveys(e.Snapshot())); time.Since(lastEvent) < surveyInterval {
				due = time.Now().Add(time.Second) // a driver can register its devices well after its event
			}
		}
	}
}

// restBetweenSurveys is short where a card is split. The kernel does not announce a new layout, and until the
// rules follow it, the nodes of a destroyed instance lead to whichever one takes its place.
func restBetweenSurveys(s *state.Snapshot) time.Duration {
	if len(s.Inventory.Split) > 0 || slices.ContainsFunc(s.Inventory.Cards, gpu.Card.IsPart) {
		return time.Second
	}
	return surveyInterval
}

// mayLearnMore reports whether the driver's answers may change with no other sign.
func mayLearnMore(s *state.Snapshot) bool {
	unmatched := len(s.Inventory.Select(false)) < len(s.Policy.GPUs.Unmanaged) || len(s.Policy.Services) > 0
	noUUID := slices.ContainsFunc(s.Inventory.Cards, func(c gpu.Card) bool { return c.UUID == "" })
	return s.InventoryErr != nil || s.Outdated != nil || unmatched && noUUID
}
