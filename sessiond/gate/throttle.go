package gate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/dropin"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// Quota is microseconds of CPU time in each second.
type Quota uint64

// OneCPU is all of one processor.
const OneCPU Quota = 1e6

const (
	leastQuota    = OneCPU / 20 // with less, a shell hardly answers
	quotaProperty = "CPUQuotaPerSecUSec"
	// throttledDir has a file for each throttled unit, so that any later process can put back what the admin had set.
	throttledDir = "/run/sessiond/throttled"
)

type ownQuota struct {
	Quota     Quota `json:"quota"`
	AtRuntime bool  `json:"at_runtime"` // it was set with "systemctl set-property --runtime"
}

// Throttle shares total out evenly between users and units, and frees all others that it has throttled.
// It is not safe for concurrent use.
func (g *Gate) Throttle(ctx context.Context, users []api.UID, units []string, total Quota) (err error) {
	units = slices.Clone(units)
	for _, uid := range users {
		units = append(units, process.SliceOf(uid))
	}
	for _, unit := range throttledUnits() {
		if !slices.Contains(units, unit) {
			err = errors.Join(err, g.unthrottle(ctx, unit))
		}
	}
	for _, unit := range units {
		// systemd writes the quota down in whole percent.
		if quota := max(leastQuota, total/Quota(len(units))/(OneCPU/100)*(OneCPU/100)); g.quotas[unit] != quota {
			err = errors.Join(err, g.throttle(ctx, unit, quota))
		}
	}
	return err
}

// Throttled returns the users who have a quota from Throttle.
func Throttled() (uids []api.UID) {
	for _, unit := range throttledUnits() {
		if uid, ok := sliceOwner(unit); ok {
			uids = append(uids, uid)
		}
	}
	return uids
}

func throttledUnits() (units []string) {
	entries, _ := os.ReadDir(throttledDir) // absent until the first exclusive booking
	for _, entry := range entries {
		if entry.Name()[0] != '.' {
			units = append(units, entry.Name())
		}
	}
	return units
}

func (g *Gate) throttle(ctx context.Context, unit string, quota Quota) error {
	if !g.loads(ctx, unit) {
		g.quotas[unit] = quota
		return nil
	}
	path := filepath.Join(throttledDir, unit)
	own, err := api.ReadDocument[ownQuota](path)
	if err != nil {
		property, err := g.systemd.GetUnitTypePropertyContext(ctx, unit, unitKind(unit), quotaProperty)
		if err != nil {
			return fmt.Errorf("reading the CPU quota of %s: %w", unit, err)
		}
		value, _ := property.Value.Value().(uint64)
		_, statErr := os.Stat(settingDropIn(unit, "CPUQuota"))
		own = ownQuota{Quota(value), statErr == nil}
		if err := durable.Replace(path, []byte(api.Encode(own)), 0o644); err != nil {
			return err
		}
	}
	if err := g.setQuota(ctx, unit, min(quota, own.Quota)); err != nil {
		return err
	}
	g.quotas[unit] = quota
	return nil
}

func (g *Gate) unthrottle(ctx context.Context, unit string) error {
	delete(g.quotas, unit)
	path := filepath.Join(throttledDir, unit)
	own, err := api.ReadDocument[ownQuota](path)
	if err != nil {
		own.Quota = math.MaxUint64 // systemd's "no quota"
	}
	if g.loads(ctx, unit) {
		if err := g.setQuota(ctx, unit, own.Quota); err != nil {
			return err
		}
	}
	if !own.AtRuntime { // else ours would hide the admin's later changes
		if err := dropin.Remove(settingDropIn(unit, "CPUQuota")); err != nil {
			return err
		}
	}
	return os.Remove(path)
}

func (g *Gate) setQuota(ctx context.Context, unit string, quota Quota) error {
	property := systemd.Property{Name: quotaProperty, Value: dbus.MakeVariant(uint64(quota))}
	if err := g.systemd.SetUnitPropertiesContext(ctx, unit, true, property); err != nil {
		return fmt.Errorf("setting the CPU quota of %s: %w", unit, err)
	}
	return nil
}
