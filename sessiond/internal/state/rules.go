package state

import (
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// grant is an active booking, and the cards that it opens.
type grant struct {
	booking.Booking
	cards []gpu.Card
}

// grants never gives a card to two bookings, although two can name it while the driver tells no UUID.
func (s *State) grants() (grants []grant) {
	current := s.Current()
	for _, b := range current.Bookings {
		if b.State == api.Active {
			grants = append(grants, grant{b, slices.DeleteFunc(s.CardsOf(b.GPUs), func(card gpu.Card) bool {
				first, _ := current.On(booking.GPUOf(card.GPU))
				return first.ID != b.ID && !b.Nested
			})})
		}
	}
	return grants
}

// Granted returns the cards that a user has booked.
func (s *State) Granted(uid api.UID) (cards []gpu.Card) {
	for _, g := range s.grants() {
		if g.Admits(uid) && !g.Nested {
			cards = append(cards, g.cards...)
		}
	}
	slices.SortFunc(cards, func(a, b gpu.Card) int { return a.Index - b.Index })
	return cards
}

// Allowed returns the cards that a user may open outside jobs and runs.
func (s *State) Allowed(uid api.UID, exempt bool) []gpu.Card {
	granted := IndexesOf(s.Granted(uid))
	return slices.DeleteFunc(slices.Clone(s.Inventory.Cards), func(card gpu.Card) bool {
		return !exempt && card.Managed && !slices.Contains(granted, card.Index)
	})
}

// CardsInUse are those that are open to all, or that a service or a user has or is about to have.
func (s *State) CardsInUse() []gpu.Card {
	cards := s.Inventory.Select(false)
	for unit := range s.Policy.Services {
		cards = append(cards, s.cardsOfService(unit)...)
	}
	for _, b := range s.Current().Bookings {
		if !b.Maintenance {
			cards = append(cards, s.CardsOf(b.GPUs)...)
		}
	}
	return cards
}

// LacksUVM reports whether someone needs nvidia-uvm, now or for a later booking, and it is not loaded.
func (s *State) LacksUVM() bool {
	_, loaded := s.Inventory.Shared[gpu.UVM]
	booked := slices.ContainsFunc(s.InForce().Bookings, func(b booking.Booking) bool {
		return !b.Maintenance && (b.GPUs == nil || len(gpu.MadeBy(api.NVIDIA, s.CardsOf(b.GPUs))) > 0)
	})
	cards, bookable := gpu.MadeBy(api.NVIDIA, s.Inventory.Cards), gpu.MadeBy(api.NVIDIA, s.Bookable())
	return !loaded && len(cards) > 0 && (booked || len(bookable) < len(cards))
}

// Rules says who may open what.
type Rules struct {
	Unclaimed gate.Rule // for a user without a booking, and for the confined units
	exempt    gate.Rule
	booked    map[api.UID]gate.Rule
	runs      map[api.UID]map[api.BookingID]gate.Rule
}

// Rules works out every rule.
func (s *State) Rules() Rules {
	granting := func(cards []gpu.Card) gate.Rule {
		return gate.Granting(s.Inventory, cards, s.Policy.GPUs.AllowControl)
	}
	r := Rules{
		Unclaimed: granting(s.Inventory.Select(false)), exempt: gate.Unrestricted(s.Inventory),
		booked: map[api.UID]gate.Rule{}, runs: map[api.UID]map[api.BookingID]gate.Rule{},
	}
	for _, g := range s.grants() {
		for _, uid := range g.Users() {
			if r.runs[uid] == nil {
				r.booked[uid], r.runs[uid] = granting(s.Allowed(uid, false)), map[api.BookingID]gate.Rule{}
			}
		}
		if g.Run {
			r.runs[g.UID][g.ID] = granting(g.cards)
		}
	}
	return r
}

// Of returns a user's rule.
func (r Rules) Of(uid api.UID, exempt bool) gate.Rule {
	rule, booked := r.booked[uid]
	if exempt {
		rule = r.exempt
	} else if !booked {
		rule = r.Unclaimed
	}
	return rule.WithRuns(r.runs[uid])
}

// ConfinedUnits are the services and slices that get the unclaimed rule.
func (s *State) ConfinedUnits() []string {
	if !s.Policy.Enforce {
		return nil
	}
	return s.Policy.Login.ConfineUnits
}

// Fallback is what the module decides from when the daemon does not answer.
func (s *State) Fallback() api.Fallback {
	fallback := s.Policy.Fallback(s.Mode)
	for _, g := range s.grants() {
		if g.Nested {
			continue
		}
		granted := api.Grant{UID: g.UID, Devices: gpu.NeededBy(g.cards), Until: g.End}
		for _, guest := range g.Guests {
			fallback.Grants = append(fallback.Grants, api.Grant{UID: guest.UID, Devices: granted.Devices, Until: g.End})
		}
		if g.Want.Exclusive && s.Policy.Booking.ExclusiveBlocksLogins {
			granted.Bars = policy.HasMachine(g.Booking)
		}
		fallback.Grants, fallback.GPUs = append(fallback.Grants, granted), s.Inventory.GPUs()
	}
	return fallback
}

// Exclusive returns the booking that holds other users back, if there is one.
func (s *State) Exclusive() (booking.Booking, bool) {
	b, exclusive := s.InForce().Exclusive()
	return b, exclusive && s.Policy.Enforce
}
