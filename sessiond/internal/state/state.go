// Package state is what the daemon decides from, as plain values: the policy, the inventory, the calendar and the
// holders. Its functions are pure. A State that has been shared is replaced, and never changed.
package state

import (
	"errors"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// Config is the policy in force.
type Config struct {
	Policy   policy.Policy
	Mode     policy.Mode // never auto
	NoPolicy bool        // the daemon has not seen a good file, and runs on policy.Closed
}

// Devices is what the drivers have said.
type Devices struct {
	Inventory    gpu.Inventory
	InventoryErr error    // why the inventory may lack some GPUs
	Outdated     []string // the addresses of GPUs that are known only from an earlier answer
}

// State is the machine at one time.
type State struct {
	Now time.Time // by the calendar's clock, in whole seconds
	Config
	Devices // with the policy's unmanaged cards marked

	Calendar booking.Calendar
	StoreErr error // why the calendar could not be read, and is empty
	SaveErr  error // why the store is behind the calendar

	Holders Holders
}

// Snapshot is a state, and how far the machine has been brought to agree with it.
type Snapshot struct {
	State
	Exempt    []api.UID // of the users who have a slice or a booking
	LookingUp []api.UID // it is not yet known whether this policy exempts these
	Due       []api.UID // systemd does not have the rules of these yet

	Problems []string
	Warnings []string
	Signals  map[string]int // sent since the daemon started, by name
}

// AfterBadPolicy says what holds while the policy file has an error.
func (c Config) AfterBadPolicy() string {
	if c.NoPolicy {
		return "Nobody can book a GPU or log in to a job until the file is fixed. Then run: sudo sessiond policy reload"
	}
	return "The policy in force is unchanged."
}

//nolint:staticcheck // it starts with a name
var errSlurm = errors.New("Slurm hands out this machine's GPUs. For a command: srun --gres=gpu:1 COMMAND; " +
	"to keep them for a while: salloc --gres=gpu:1")

// CheckCalendar says why there is no calendar.
func (s *State) CheckCalendar() error {
	if s.Mode != policy.ModeBooking {
		return errSlurm
	}
	return s.StoreErr
}

// InForce is the calendar, or an empty one where Slurm hands out the GPUs.
func (s *State) InForce() booking.Calendar {
	if s.Mode != policy.ModeBooking {
		return booking.Calendar{}
	}
	return s.Calendar
}

// Current is InForce with only the bookings that have begun. Those are few, however long the queue.
func (s *State) Current() booking.Calendar { return s.InForce().Current() }

// Active returns the bookings that open GPUs now.
func (s *State) Active() []booking.Booking {
	return s.InForce().Select(func(b booking.Booking) bool { return b.State == api.Active })
}

// CardsOf returns those of a booking's GPUs that the machine has now.
func (s *State) CardsOf(gpus []booking.GPU) []gpu.Card {
	return slices.DeleteFunc(slices.Clone(s.Inventory.Cards), func(card gpu.Card) bool {
		return !booking.GPUOf(card.GPU).CoveredBy(gpus)
	})
}

// IndexesOf names cards for people.
func IndexesOf(cards []gpu.Card) api.Indexes {
	indexes := api.Indexes{}
	for _, card := range cards {
		indexes = append(indexes, card.Index)
	}
	return indexes
}

// NamesOf names cards for the calendar.
func NamesOf(cards []gpu.Card) (gpus []booking.GPU) {
	for _, card := range cards {
		gpus = append(gpus, booking.GPUOf(card.GPU))
	}
	return gpus
}
