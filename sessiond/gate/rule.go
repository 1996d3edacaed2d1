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
	_, common := inventory.Common(nil)
	// OtherDRM has the GPUs of a vendor that an earlier policy managed.
	opened := slices.Concat(common, []api.Device{api.Canary}, inventory.Withheld, inventory.OtherDRM,
		gpu.NeededBy(inventory.Cards))
	return Rule{allow: []string{"block-*", "char-*"}, opened: opened}
}

// Granting allows the cards, and every device that is not a GPU.
// With allowControl, /dev/nvidiactl is open even when no card is.
func Granting(inventory gpu.Inventory, cards []gpu.Card, allowControl bool) Rule {
	cards = slices.DeleteFunc(slices.Clone(inventory.Cards), func(card gpu.Card) bool {
		return !slices.ContainsFunc(cards, func(c gpu.Card) bool { return c.Device == card.Device })
	})
	needed, rest := inventory.Common(cards)
	rule := Rule{allow: slices.Clone(floor), opened: slices.Concat(inventory.OtherDRM, gpu.NeededBy(cards), needed)}
	if allowControl && slices.Contains(rest, gpu.Control) {
		rule.opened = append(rule.opened, gpu.Control)
	}
	all := slices.Concat([]api.Device{api.Canary}, gpu.NeededBy(inventory.Cards), inventory.Withheld, rest)
	rule.closed = slices.DeleteFunc(all, func(node api.Device) bool { return slices.Contains(rule.opened, node) })
	// By number: "char-nvidiactl" would open all of its major, which is every GPU.
	for _, node := range rule.opened {
		if node.Minor == gpu.AnyMinor {
			rule.allow = append(rule.allow, fmt.Sprintf("char-%d", node.Major))
		} else {
			rule.allow = append(rule.allow, "/dev/char/"+node.String())
		}
	}
	return rule
}

func (r Rule) unrestricted() bool { return len(r.closed) == 0 }

func (r Rule) closesAny(devices []api.Device) bool {
	return slices.ContainsFunc(devices, func(device api.Device) bool { return slices.Contains(r.closed, device) })
}
