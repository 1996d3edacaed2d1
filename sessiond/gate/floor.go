package gate

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/dropin"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// The floor is static drop-ins, so that it holds from boot and without the daemon.
const (
	allUsers  = "user-.slice"
	rootSlice = "user-0.slice"
)

func floorDropIn(unit string) string { return strings.Replace(api.FloorFile, allUsers, unit, 1) }

// runtimeDropIn is where systemd keeps what setProperty sent.
func runtimeDropIn(unit string) string { return settingDropIn(unit, "DeviceAllow") }

func settingDropIn(unit, setting string) string {
	return "/run/systemd/system.control/" + unit + ".d/50-" + setting + ".conf"
}

// FloorIsLaid reports whether users' slices start with the GPUs closed.
func FloorIsLaid() bool { return len(unitsWithFile(floorDropIn(allUsers))) > 0 }

// IsFloor reports whether a unit's DeviceAllow entries are exactly the floor.
func IsFloor(devices []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(devices)), slices.Sorted(slices.Values(floor)))
}

// LayFloor closes the GPUs on each user's slice that starts after systemd's next reload.
func LayFloor() error {
	if err := writeFloor(rootSlice, nil); err != nil {
		return err
	}
	return writeFloor(allUsers, floor)
}

// ConfinedUnits returns the services and slices that ConfineUnits has laid the floor under.
func ConfinedUnits() []string {
	return slices.DeleteFunc(unitsWithFile(floorDropIn("*")), func(unit string) bool {
		return unit == allUsers || unit == rootSlice
	})
}

// ConfineUnits applies a rule to services and slices, and frees those that are no longer listed.
// It returns the units that systemd does not know; they get the floor if they are ever installed.
func (g *Gate) ConfineUnits(
	ctx context.Context, units []string, rule Rule, inventory gpu.Inventory,
) (unknown []string, err error) {
	before, changed := ConfinedUnits(), false
	for _, unit := range before {
		if !slices.Contains(units, unit) {
			err, changed = errors.Join(err, g.free(ctx, unit, inventory)), true
		}
	}
	for _, unit := range units {
		_, assigned := rule.ofUnit(unit)
		if text := floorText(unit, floor, assigned); !dropin.IsCurrent(floorDropIn(unit), text) {
			err, changed = errors.Join(err, dropin.Write(floorDropIn(unit), text)), true
		}
	}
	if changed {
		err = errors.Join(err, g.systemd.ReloadContext(ctx))
	}
	for _, unit := range units {
		if own, _ := rule.ofUnit(unit); g.loads(ctx, unit) {
			err = errors.Join(err, g.setLasting(ctx, unit, own))
		} else {
			unknown = append(unknown, unit)
		}
	}
	return unknown, err
}

// Lift removes the floor and every rule, from running processes too.
func (g *Gate) Lift(ctx context.Context, inventory gpu.Inventory) error {
	err := errors.Join(dropin.Remove(floorDropIn(allUsers)), dropin.Remove(floorDropIn(rootSlice)),
		g.Throttle(ctx, nil, nil, 0))
	for _, unit := range ConfinedUnits() {
		err = errors.Join(err, g.free(ctx, unit, inventory))
	}
	users, listErr := g.Users(ctx)
	for _, uid := range users {
		err = errors.Join(err, g.SetUser(ctx, uid, Unrestricted(inventory)),
			dropin.Remove(runtimeDropIn(process.SliceOf(uid))))
	}
	g.Forget()
	return errors.Join(err, listErr, g.systemd.ReloadContext(ctx))
}

// RemoveFloor is Lift for a system that is not running.
func RemoveFloor() (err error) {
	for _, unit := range unitsWithFile(floorDropIn("*")) {
		err = errors.Join(err, dropin.Remove(floorDropIn(unit)))
	}
	return err
}

func (g *Gate) free(ctx context.Context, unit string, inventory gpu.Inventory) error {
	if g.loads(ctx, unit) {
		if err := g.set(ctx, unit, Unrestricted(inventory)); err != nil {
			return err
		}
	}
	return errors.Join(dropin.Remove(runtimeDropIn(unit)), dropin.Remove(floorDropIn(unit)))
}

// loads is false only if systemd says that the unit is absent or masked.
func (g *Gate) loads(ctx context.Context, unit string) bool {
	state, err := g.systemd.GetUnitPropertyContext(ctx, unit, "LoadState")
	return err != nil || state.Value.Value() == "loaded"
}

func writeFloor(name string, devices []string) error {
	return dropin.Write(floorDropIn(name), floorText(name, devices, false))
}

// floorText has a unit that is assigned GPUs wait for the daemon, since a GPU's number can change at a boot.
func floorText(name string, devices []string, assigned bool) []byte {
	options := []*unit.UnitOption{unit.NewUnitOption(unitKind(name), "DeviceAllow", "")}
	if assigned {
		options = append(options, unit.NewUnitOption("Unit", "After", "sessiond.service"))
	}
	for _, device := range devices {
		options = append(options, unit.NewUnitOption(unitKind(name), "DeviceAllow", device+" rwm"))
	}
	text, _ := io.ReadAll(unit.Serialize(options)) // it reads from memory
	const heading = "# Kept by gpu-sessiond, and removed by \"sessiond disable\". Do not edit.\n"
	return append([]byte(heading), text...)
}

// unitsWithFile returns the units whose drop-ins match a pattern.
func unitsWithFile(pattern string) (units []string) {
	paths, _ := filepath.Glob(pattern) // fails only for a bad pattern
	for _, path := range paths {
		units = append(units, strings.TrimSuffix(filepath.Base(filepath.Dir(path)), ".d"))
	}
	return units
}

// unitKind is the name of a unit's section, and of its D-Bus interface.
func unitKind(unit string) string {
	if strings.HasSuffix(unit, ".slice") {
		return "Slice"
	}
	return "Service"
}
