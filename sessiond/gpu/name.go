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
	// Before driver 470, it was the card's UUID with the ids of the GI and the CI.
	migPattern = regexp.MustCompile(`^(?i)MIG-(GPU-)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(/\d+/\d+)?$`)
	// lspci leaves the domain out, the kernel gives four digits, and nvidia-smi eight.
	busPattern = regexp.MustCompile(`^(?i)(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])$`)
)

// CheckName accepts a UUID or a PCI address. An index or a minor can mean another card after a reboot.
func CheckName(name string) error {
	forms := []*regexp.Regexp{uuidPattern, migPattern, amdUUIDPattern, busPattern}
	if !slices.ContainsFunc(forms, func(form *regexp.Regexp) bool { return form.MatchString(name) }) {
		return fmt.Errorf(`%.80q is not a GPU's UUID or PCI address; "sessiond status --json" shows them`, name)
	}
	return nil
}

// Unmanage returns the inventory with the named cards marked, and the names that match none.
func (inv Inventory) Unmanage(names []string) (_ Inventory, unmatched []string) {
	inv.Cards = slices.Clone(inv.Cards)
	for _, name := range names {
		if len(inv.Named([]string{name})) == 0 {
			unmatched = append(unmatched, name)
		}
		for i, card := range inv.Cards {
			inv.Cards[i].Managed = card.Managed && !card.isNamed(name)
		}
	}
	return inv, unmatched
}

// Named returns the cards that have any of these UUIDs or PCI addresses.
func (inv Inventory) Named(names []string) []Card {
	return slices.DeleteFunc(slices.Clone(inv.Cards), func(c Card) bool {
		return !slices.ContainsFunc(names, c.isNamed)
	})
}

// isNamed takes the name of a card for each of its parts.
func (c Card) isNamed(name string) bool {
	is := func(uuid string) bool { return uuid != "" && strings.EqualFold(uuid, name) }
	return is(c.UUID) || is(c.Part.CardUUID) || c.Bus == kernelBus(name)
}

var indexRange = regexp.MustCompile(`^(\d{1,3})(?:-(\d{1,3}))?$`)

// Pick returns the cards that a user names by index, by a range such as "2-3", by UUID or by PCI address.
// "0:1" is part 1 of card 0, and the name of a split card stands for all its parts.
func (inv Inventory) Pick(names []string) ([]Card, error) {
	picked := map[int]bool{}
	for _, name := range names {
		name = strings.TrimSpace(name)
		gpus := slices.DeleteFunc(inv.GPUs(), func(g api.GPU) bool { return !inv.isPickedBy(g, name) })
		if len(gpus) == 0 {
			return nil, fmt.Errorf(
				`%.60q names no GPU of this machine's %d; give indexes from "sessiond status", as in 0,2-3`,
				name, len(inv.GPUs()))
		}
		for _, gpu := range gpus {
			picked[gpu.Index] = true
		}
	}
	for _, gpu := range inv.Unread {
		if picked[gpu.Index] {
			return nil, fmt.Errorf("the driver does not answer for GPU %d; choose another", gpu.Index)
		}
	}
	return slices.DeleteFunc(slices.Clone(inv.Cards), func(c Card) bool { return !picked[c.Index] }), nil
}

func (inv Inventory) isPickedBy(g api.GPU, name string) bool {
	span := indexRange.FindStringSubmatch(name)
	if span == nil {
		return Card{GPU: g}.isNamed(name) || g.IsPart() && name == g.Part.Place()
	}
	first, _ := strconv.Atoi(span[1]) // the pattern has checked both
	last, _ := strconv.Atoi(cmp.Or(span[2], span[1]))
	spans := func(index int) bool { return first <= index && index <= last }
	ofSplit := slices.ContainsFunc(inv.Split, func(card api.GPU) bool { return card.Bus == g.Bus && spans(card.Index) })
	return last < inv.nextIndex() && (spans(g.Index) || ofSplit)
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
