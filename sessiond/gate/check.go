package gate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// systemd keeps a rule in memory and in a drop-in under /run, and reads the drop-in at each daemon-reload.
// It reports success when it cannot write that file, and the next reload then brings the old rule back.

// CheckUser makes sure that the rule that a user was sent will outlast a reload of systemd. If it will not, CheckUser
// removes the drop-ins that disagree, so that a reload leaves the user under the floor and not under an old rule.
func CheckUser(uid api.UID, rule Rule) error {
	slice := process.SliceOf(uid)
	err := checkDropIn(slice, runtimeDropIn(slice), rule)
	for _, scope := range scopesUnder(slice) {
		// A scope without a drop-in has the rule that it was started with, or only its slice's.
		path := "/run/systemd/transient/" + scope.Name + ".d/50-DeviceAllow.conf"
		if _, statErr := os.Stat(path); err == nil && statErr == nil {
			if scopeErr := checkDropIn(slice, path, rule.of(scope.Name)); scope.Exists() {
				err = scopeErr
			}
		}
	}
	return err
}

// CheckUnits is CheckUser for the floor, and for the units that ConfineUnits has given a rule. It removes no floor.
func CheckUnits(units []string, rule Rule) (err error) {
	if !hasDevices(floorDropIn(allUsers), floor) || !hasDevices(floorDropIn(rootSlice), nil) {
		err = errors.New("the systemd drop-in that closes the GPUs to users is missing or has been changed")
	}
	for _, name := range units {
		own, _ := rule.ofUnit(name)
		err = errors.Join(err, checkDropIn(name, runtimeDropIn(name), own))
	}
	return err
}

func (g *Gate) setLasting(ctx context.Context, name string, rule Rule) error {
	if err := g.set(ctx, name, rule); err != nil {
		return err
	}
	return checkDropIn(name, runtimeDropIn(name), rule)
}

func checkDropIn(name, path string, rule Rule) error {
	if hasDevices(path, rule.allow) {
		return nil
	}
	err := fmt.Errorf("systemd has not saved the device rule of %s, and would lose it at the next daemon-reload; "+
		"check whether /run is full", name)
	if removeErr := os.Remove(path); !errors.Is(removeErr, fs.ErrNotExist) {
		return errors.Join(err, removeErr)
	}
	return err
}

// hasDevices reports whether a drop-in can be read, and allows exactly these devices.
func hasDevices(path string, want []string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	options, err := unit.DeserializeOptions(file)
	var devices []string
	for _, option := range options {
		if device, _, _ := strings.Cut(option.Value, " "); option.Name == "DeviceAllow" && device != "" {
			devices = append(devices, device)
		}
	}
	return err == nil && slices.Equal(slices.Sorted(slices.Values(devices)), slices.Sorted(slices.Values(want)))
}
