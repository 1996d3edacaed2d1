package gpu

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

var (
	uuidPattern = regexp.MustCompile(`^(?i)GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	// lspci leaves the domain out, the kernel gives four digits, and nvidia-smi eight.
	busPattern = regexp.MustCompile(`^(?i)(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])$`)
)

// CheckName accepts a UUID or a PCI address. An index or a minor can mean another card after a reboot.
func CheckName(name string) error {
	if !uuidPattern.MatchString(name) && !busPattern.MatchString(name) {
		return fmt.Errorf(`%.80q is not a GPU's UUID or PCI address; "sessiond status --json" shows them`, name)
	}
	return nil
}

// Unmanage returns the inventory with the named cards marked, and the names that match none.
func (inv Inventory) Unmanage(names []string) (_ Inventory, unmatched []string) {
	inv.Cards = slices.Clone(inv.Cards)
	for _, name := range names {
		i := slices.IndexFunc(inv.Cards, func(c Card) bool { return c.isNamed(name) })
		if i < 0 {
			unmatched = append(unmatched, name)
			continue
		}
		inv.Cards[i].Managed = false
	}
	return inv, unmatched
}

// Named returns the cards that have any of these UUIDs or PCI addresses.
func (inv Inventory) Named(names []string) []Card {
	return slices.DeleteFunc(slices.Clone(inv.Cards), func(c Card) bool {
		return !slices.ContainsFunc(names, c.isNamed)
	})
}

func (c Card) isNamed(name string) bool {
	return c.UUID != "" && strings.EqualFold(c.UUID, name) || c.Bus == kernelBus(name)
}

var indexRange = regexp.MustCompile(`^(\d{1,3})(?:-(\d{1,3}))?$`)

// Pick returns the cards that a user names by index, by a range such as "2-3", by UUID or by PCI address.
func (inv Inventory) Pick(names []string) ([]Card, error) {
	all := inv.GPUs()
	picked := make([]bool, len(all))
	for _, name := range names {
		name = strings.TrimSpace(name)
		first := slices.IndexFunc(all, func(gpu api.GPU) bool { return Card{GPU: gpu}.isNamed(name) })
		last := first
		if span := indexRange.FindStringSubmatch(name); span != nil {
			first, _ = strconv.Atoi(span[1]) // the pattern has checked both
			last, _ = strconv.Atoi(cmp.Or(span[2], span[1]))
		}
		if first < 0 || last < first || last >= len(all) {
			return nil, fmt.Errorf(
				`%.60q names no GPU of this machine's %d; give indexes from "sessiond status", as in 0,2-3`,
				name, len(all))
		}
		for i := first; i <= last; i++ {
			picked[i] = true
		}
	}
	for _, gpu := range inv.Unread {
		if picked[gpu.Index] {
			return nil, fmt.Errorf("the driver does not answer for GPU %d; choose another", gpu.Index)
		}
	}
	return slices.DeleteFunc(slices.Clone(inv.Cards), func(c Card) bool { return !picked[c.Index] }), nil
}

// kernelBus spells a PCI address as the kernel does.
func kernelBus(name string) string {
	parts := busPattern.FindStringSubmatch(name)
	if parts == nil {
		return ""
	}
	domain, _ := strconv.ParseUint(cmp.Or(parts[1], "0"), 16, 32) // the pattern has checked it
	return fmt.Sprintf("%04x:%s", domain, strings.ToLower(parts[2]))
}
