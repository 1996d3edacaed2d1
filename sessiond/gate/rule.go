// Package gate tells systemd who may open which GPU.
package gate

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// floor allows every device but those of the drivers named nvidia* and drm. systemd has only
// an allow list, and one that names each major takes ten times as long to apply as these globs.
var floor = []string{
	"block-*",
	"char-[!dn]*",
	"char-d[!r]*", "char-dr[!m]*", "char-drm?*",
	"char-n[!v]*", "char-nv[!i]*",
	// A glob matches only loaded drivers, and opening these (ppp, sound) is what loads them.
	"char-108", "char-116",
}

// Rule is what the processes of a unit may open.
type Rule struct {
	allow  []string // DeviceAllow's entries
	opened []api.Device
	closed []api.Device
	runs   map[api.BookingID]Rule
	units  map[string]Rule
}

// DeviceAllow returns the rule as systemd is told it.
func (r Rule) DeviceAllow() []string { return slices.Clone(r.allow) }

// WithRuns returns a user's rule, with narrower ones for the scopes of their runs.
func (r Rule) WithRuns(runs map[api.BookingID]Rule) Rule {
	r.runs = runs
	return r
}

// WithUnits returns the rule for confined units, with other rules for those that are assigned GPUs.
func (r Rule) WithUnits(units map[string]Rule) Rule {
	r.units = units
	return r
}

func (r Rule) ofUnit(unit string) (_ Rule, assigned bool) {
	if own, assigned := r.units[unit]; assigned {
		return own, true
	}
	return r, false
}

// of returns the rule for one of the user's scopes. What a run leaves behind is like any other process of theirs.
func (r Rule) of(scope string) Rule {
	if run, own := r.runs[runOf(scope)]; own {
		return run
	}
	return r
}

// Equal reports whether two rules allow the same.
func (r Rule) Equal(other Rule) bool {
	return slices.Equal(r.allow, other.allow) && maps.EqualFunc(r.runs, other.runs, Rule.Equal)
}

// Unrestricted allows every device. An empty list would not do: systemd leaves the old filter attached.
func Unrestricted(inventory gpu.Inventory) Rule {
	return Rule{allow: []string{"block-*", "char-*"}, opened: slices.Concat(sharedNodes(inventory), []api.Device{api.Canary}, inventory.Nodes())}
}

// Granting allows the cards, and every device that is not a GPU.
// With allowControl, /dev/nvidiactl is open even when no card is.
func Granting(inventory gpu.Inventory, cards []gpu.Card, allowControl bool) Rule {
	rule := Rule{allow: slices.Clone(floor), opened: slices.Clone(inventory.OtherDRM), closed: []api.Device{api.Canary}}
	for _, card := range inventory.Cards {
		if slices.ContainsFunc(cards, func(c gpu.Card) bool { return c.Device == card.Device }) {
			rule.opened = append(rule.opened, card.Nodes()...)
		} else {
			rule.closed = append(rule.closed, card.Nodes()...)
		}
	}
	for _, node := range sharedNodes(inventory) {
		if len(cards) > 0 || allowControl && node == gpu.Control {
			rule.opened = append(rule.opened, node)
		} else {
			rule.closed = append(rule.closed, node)
		}
	}
	// By number: "char-nvidiactl" would open all of its major, which is every GPU.
	for _, node := range rule.opened {
		if node.Minor == anyMinor {
			rule.allow = append(rule.allow, fmt.Sprintf("char-%d", node.Major))
		} else {
			rule.allow = append(rule.allow, "/dev/char/"+node.String())
		}
	}
	return rule
}

// anyMinor stands for all of a major.
const anyMinor = ^uint32(0)

// sharedNodes serve all GPUs, and reach none by themselves.
func sharedNodes(inventory gpu.Inventory) []api.Device {
	nodes := []api.Device{gpu.Control, gpu.Modeset}
	for _, major := range slices.Sorted(maps.Values(inventory.Shared)) {
		nodes = append(nodes, api.Device{Major: major, Minor: anyMinor})
	}
	return nodes
}

func (r Rule) unrestricted() bool { return len(r.closed) == 0 }

func (r Rule) closesAny(devices []api.Device) bool {
	return slices.ContainsFunc(devices, func(device api.Device) bool { return slices.Contains(r.closed, device) })
}
