package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// inventory reads the GPUs so that one which is stuck costs neither the others nor the daemon.
type inventory struct {
	root    fs.FS
	vendors gpu.Vendors
	pool    *slow.Pool
	survey  gpu.Survey
	recent  *slow.Recents[string, gpu.Information] // since the survey last changed
	known   map[string]gpu.Information             // the last answer for each GPU that is still on its bus
	last    state.Devices
}

func newInventory(root fs.FS) *inventory {
	const mostGPUs = 256
	return &inventory{
		root: root, vendors: policy.GPUs{}.Vendors(), pool: slow.NewPool(mostGPUs), known: map[string]gpu.Information{},
	}
}

var informationTiming = slow.Timing{Patience: 3 * time.Second, Timeout: 30 * time.Second}

// read reports whether anything has changed. Unless again is set, it asks the driver only if the survey has.
func (inv *inventory) read(again bool) (changed bool) {
	survey, err := inv.vendors.TakeSurvey(inv.root)
	if err != nil { // the GPUs are no less there
		changed, inv.last.InventoryErr = inv.last.InventoryErr == nil, fmt.Errorf("the GPUs cannot be listed: %w", err)
		return changed
	}
	if changed = !reflect.DeepEqual(survey, inv.survey); changed {
		inv.survey, inv.recent = survey, new(slow.Recents[string, gpu.Information])
		maps.DeleteFunc(inv.known, func(bus string, _ gpu.Information) bool {
			return !slices.Contains(survey.Addresses(), bus)
		})
	} else if !again {
		return false
	}
	next := inv.gather()
	changed = changed || !reflect.DeepEqual(next, inv.last)
	inv.last = next
	return changed
}

func (inv *inventory) gather() (devices state.Devices) {
	buses := inv.survey.Addresses()
	answers, errs := make([]gpu.Information, len(buses)), make([]error, len(buses))
	var asking sync.WaitGroup
	for i, bus := range buses {
		asking.Go(func() { answers[i], errs[i] = inv.ask(bus) })
	}
	asking.Wait()
	taken := map[uint32]bool{}
	for i, bus := range buses {
		if errs[i] == nil {
			inv.known[bus], taken[answers[i].Minor] = answers[i], taken[answers[i].Minor] || !answers[i].Excluded
		}
	}
	devices.Inventory, devices.InventoryErr = inv.survey.Gather(func(bus string) (gpu.Information, error) {
		info, known := inv.known[bus]
		switch err := errs[slices.Index(buses, bus)]; {
		case err == nil:
		case known && !taken[info.Minor]: // else the driver has been loaded again, and has given out other minors
			devices.Outdated = append(devices.Outdated, bus)
		case errors.Is(err, slow.ErrNoAnswer):
			return info, fmt.Errorf("the driver does not answer for the GPU at %s, which stays closed", bus)
		default:
			return info, fmt.Errorf("the GPU at %s cannot be read, and stays closed: %w", bus, err)
		}
		return info, nil
	})
	return devices
}

func (inv *inventory) ask(bus string) (gpu.Information, error) {
	survey := inv.survey // the call may outlast it
	return inv.recent.Of(bus).Get(informationTiming, func(ctx context.Context) (gpu.Information, error) {
		return slow.Do(ctx, inv.pool, bus, func() (gpu.Information, error) {
			return survey.Describe(inv.root, bus)
		})
	})
}
