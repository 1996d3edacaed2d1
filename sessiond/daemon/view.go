package daemon

import (
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// view is what decisions are made from. It is replaced, never changed.
type view struct {
	policy    policy.Policy
	mode      policy.Mode // never auto
	noPolicy  bool        // the daemon has not seen a good file, and runs on policy.Closed
	policyErr error       // why the file was last turned down

	inventory    gpu.Inventory
	inventoryErr error

	calendar booking.Calendar
	storeErr error // why the calendar could not be read, and is empty
	saveErr  error // why the store is behind the calendar
}

func (v *view) policyInForce() string {
	if v.noPolicy {
		return "The GPUs stay closed to new claims until the file is mended and reloaded."
	}
	return "The policy in force is unchanged."
}

// inForce is the calendar, or an empty one where Slurm hands out the GPUs.
func (v *view) inForce() booking.Calendar {
	if v.mode != policy.ModeBooking {
		return booking.Calendar{}
	}
	return v.calendar
}

func (v *view) active() []booking.Booking {
	return v.inForce().Select(func(b booking.Booking) bool { return b.State == api.Active })
}

// bookers are the users whose rule the calendar has a say in.
func (v *view) bookers() (uids []api.UID) {
	for _, b := range v.active() {
		uids = append(uids, b.UID)
	}
	for _, l := range v.inForce().Leftovers {
		uids = append(uids, l.UID)
	}
	return uids
}

// cardsOf returns those of a booking's GPUs that the machine has now.
func (v *view) cardsOf(gpus []booking.GPU) []gpu.Card {
	return slices.DeleteFunc(slices.Clone(v.inventory.Cards), func(card gpu.Card) bool { return !booking.GPUOf(card.GPU).In(gpus) })
}

// grantedBy returns the cards that are under an active booking that matches. A card is never under two.
func (v *view) grantedBy(match func(booking.Booking) bool) (cards []gpu.Card) {
	for _, card := range v.inventory.Cards {
		if b, _ := v.inForce().On(booking.GPUOf(card.GPU)); b.State == api.Active && match(b) {
			cards = append(cards, card)
		}
	}
	return cards
}

func (v *view) granted(uid api.UID) []gpu.Card {
	return v.grantedBy(func(b booking.Booking) bool { return b.UID == uid })
}

func (v *view) grantedUnder(id api.BookingID) []gpu.Card {
	return v.grantedBy(func(b booking.Booking) bool { return b.ID == id })
}

// allowed returns the cards that a user may open outside jobs and runs.
func (v *view) allowed(uid api.UID, exempt bool) []gpu.Card {
	granted := indexesOf(v.granted(uid))
	return slices.DeleteFunc(slices.Clone(v.inventory.Cards), func(card gpu.Card) bool {
		return !exempt && card.Managed && !slices.Contains(granted, card.Index)
	})
}

// openCards are those that some user may open.
func (v *view) openCards() []gpu.Card {
	return append(v.inventory.Select(false), v.grantedBy(func(b booking.Booking) bool { return !b.Maintenance })...)
}

func (v *view) lacksUVM() bool {
	_, loaded := v.inventory.Shared[gpu.UVM]
	return !loaded && len(v.openCards()) > 0
}

func (v *view) granting(cards []gpu.Card) gate.Rule {
	return gate.Granting(v.inventory, cards, v.policy.GPUs.AllowControl)
}

func (v *view) confinedUnits() []string {
	if !v.policy.Enforce {
		return nil
	}
	return v.policy.Login.ConfineUnits
}

func (v *view) unclaimedRule() gate.Rule { return v.granting(v.inventory.Select(false)) }

func (v *view) rule(uid api.UID, exempt bool) gate.Rule {
	runs := map[api.BookingID]gate.Rule{}
	for _, b := range v.active() {
		if b.UID == uid && b.Run {
			runs[b.ID] = v.granting(v.grantedUnder(b.ID))
		}
	}
	if exempt {
		return gate.Unrestricted(v.inventory).WithRuns(runs)
	}
	return v.granting(v.allowed(uid, false)).WithRuns(runs)
}

func (v *view) fallback() api.Fallback {
	fallback := v.policy.Fallback(v.mode)
	for _, b := range v.active() {
		grant := api.Grant{UID: b.UID, Devices: gpu.NodesOf(v.grantedUnder(b.ID)), Until: b.End}
		if b.Want.Exclusive && v.policy.Booking.ExclusiveBlocksLogins {
			grant.Bars = policy.HasMachine(b)
		}
		fallback.Grants, fallback.GPUs = append(fallback.Grants, grant), v.inventory.GPUs()
	}
	return fallback
}

func indexesOf(cards []gpu.Card) api.Indexes {
	indexes := api.Indexes{}
	for _, card := range cards {
		indexes = append(indexes, card.Index)
	}
	return indexes
}

func namesOf(cards []gpu.Card) (gpus []booking.GPU) {
	for _, card := range cards {
		gpus = append(gpus, booking.GPUOf(card.GPU))
	}
	return gpus
}
