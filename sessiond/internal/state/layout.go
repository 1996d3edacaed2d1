package state

import (
	"fmt"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// The layout is how the cards are split into MIG instances or partitions. An admin may change it under any booking.

// Missing returns those of a booking's GPUs that the machine does not have now.
func (s *State) Missing(gpus []booking.GPU) []booking.GPU {
	return slices.DeleteFunc(slices.Clone(gpus), func(g booking.GPU) bool {
		return slices.ContainsFunc(s.Inventory.Cards, func(c gpu.Card) bool { return g.Covers(booking.GPUOf(c.GPU)) })
	})
}

// Gone returns those of a booking's MIG instances and partitions that are known not to exist now.
func (s *State) Gone(gpus []booking.GPU) []booking.GPU {
	return slices.DeleteFunc(s.Missing(gpus), func(g booking.GPU) bool {
		mayBe := func(c gpu.Card) bool { return c.Unidentified() && g.Is(booking.GPUOf(c.GPU)) }
		return !g.IsPart() || s.InventoryErr != nil || slices.ContainsFunc(s.Inventory.Cards, mayBe)
	})
}

// Split returns those of a booking's whole cards that have since been split.
func (s *State) Split(gpus []booking.GPU) []booking.GPU {
	return slices.DeleteFunc(slices.Clone(gpus), func(g booking.GPU) bool {
		return g.IsPart() || !slices.ContainsFunc(s.CardsOf([]booking.GPU{g}), gpu.Card.IsPart)
	})
}

// absentParts returns the booked instances and partitions that are Missing.
func (s *State) absentParts() (absent []booking.GPU) {
	for i := range s.Calendar.Bookings {
		for _, g := range s.Calendar.Bookings[i].GPUs {
			if g.IsPart() && !slices.Contains(absent, g) {
				absent = append(absent, g)
			}
		}
	}
	return s.Missing(absent)
}

// Unavailable says why the layout keeps a GPU from being given to anyone now, or is "".
func (s *State) Unavailable(card gpu.Card) string {
	switch {
	case card.NoInstances:
		return "it is in MIG mode, but has no instances. The administrator can create some, or turn MIG off"
	case s.Mode != policy.ModeBooking || !card.Managed:
		return ""
	case card.Unidentified():
		return `nvidia-smi has not said which MIG instance it is. sessiond keeps asking; try "sudo nvidia-smi -L"`
	}
	name := booking.GPUOf(card.GPU)
	for _, b := range s.Current().Bookings {
		if name.In(b.GPUs) && !name.CoveredBy(b.GPUs) {
			return fmt.Sprintf("%s's booking %d is for an instance that this card had earlier. "+
				"To free the card: sudo sessiond release %[2]d", b.User, b.ID)
		}
	}
	return ""
}
