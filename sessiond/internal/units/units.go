// Package units says what the policy makes of the systemd unit that a process is in.
package units

import (
	"path"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// Exempt reports whether a process is in one of exempt.units.
func Exempt(p policy.Policy, place process.Place) bool {
	return slices.ContainsFunc(place.Units(), func(unit string) bool {
		return slices.ContainsFunc(p.Exempt.Units, func(pattern string) bool {
			match, _ := path.Match(strings.ReplaceAll(pattern, `\`, `\\`), unit) // the policy has checked it
			return match
		})
	})
}

// Assigned returns the unit under [services] that a process is in, or "".
func Assigned(p policy.Policy, place process.Place) string {
	for _, unit := range slices.Backward(place.Units()) {
		if p.Services[unit] != nil {
			return unit
		}
	}
	return ""
}

// IsSystemAccount follows systemd's ranges: the system's own, DynamicUser's, and nobody.
func IsSystemAccount(uid api.UID) bool { return uid < 1000 || uid >= 61184 && uid <= 65534 }
