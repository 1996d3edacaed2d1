package state

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// cardsOfService returns those of a unit's GPUs that the machine has now.
func (s *State) cardsOfService(unit string) []gpu.Card {
	return s.Inventory.Named(s.Policy.Services[unit])
}

// ServicesOn returns the units that a card is assigned to.
func (s *State) ServicesOn(card gpu.Card) (units []string) {
	for _, unit := range slices.Sorted(maps.Keys(s.Policy.Services)) {
		if slices.ContainsFunc(s.cardsOfService(unit), func(c gpu.Card) bool { return c.Device == card.Device }) {
			units = append(units, unit)
		}
	}
	return units
}

// Bookable returns the managed cards that no service is assigned, and that a booking can name and use.
func (s *State) Bookable() []gpu.Card {
	return slices.DeleteFunc(s.Inventory.Select(true), func(card gpu.Card) bool {
		return s.ServicesOn(card) != nil || card.Unidentified() || card.NoInstances
	})
}

// RuledUnits returns the units that get a rule, and that rule: the confined units, and those that are assigned GPUs.
func (s *State) RuledUnits() ([]string, gate.Rule) {
	units, own := slices.Clone(s.ConfinedUnits()), map[string]gate.Rule{}
	for unit := range s.Policy.Services {
		own[unit] = gate.Granting(s.Inventory, s.cardsOfService(unit), s.Policy.GPUs.AllowControl)
		if s.Policy.Enforce {
			units = append(units, unit)
		}
	}
	slices.Sort(units)
	return slices.Compact(units), s.Rules().Unclaimed.WithUnits(own)
}

// ServiceWarnings says where an assignment does not do what the admin is likely to mean.
func (s *State) ServiceWarnings() (warnings []string) {
	for _, unit := range slices.Sorted(maps.Keys(s.Policy.Services)) {
		warn := func(format string, args ...any) {
			warnings = append(warnings, "services."+unit+": "+fmt.Sprintf(format, args...))
		}
		for _, name := range s.Policy.Services[unit] {
			if len(s.Inventory.Named([]string{name})) == 0 {
				warn("this machine has no GPU %s", name)
			}
		}
		for _, card := range s.cardsOfService(unit) {
			if !card.Managed {
				warn("GPU %d is in gpus.unmanaged too, so everyone can open it", card.Index)
			} else if s.Mode == policy.ModeSlurm {
				warn("Slurm can still give GPU %d to a job", card.Index)
			}
			hasCard := func(b booking.Booking) bool { return booking.GPUOf(card.GPU).In(b.GPUs) }
			for _, b := range s.InForce().Select(hasCard) {
				warn("booking %d already had GPU %d, and keeps it; to end the booking: sudo sessiond release %[1]d",
					b.ID, card.Index)
			}
		}
	}
	return warnings
}
