package requests

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/caller"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/models"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// Get says how a booking stands.
func (r *Service) Get(id api.BookingID) (api.Receipt, error) {
	s := r.Engine.Snapshot()
	receipt := r.receipt(s, booking.Booking{ID: id})
	if id == 0 {
		receipt.Features = []api.Feature{api.FeatureNeeds}
	}
	return receipt, s.CheckCalendar()
}

// List returns everyone's bookings that have not ended.
func (r *Service) List() (api.Bookings, error) {
	s := r.Engine.Snapshot()
	var batches []api.Batch
	for _, batch := range s.Calendar.Batches {
		batches = append(batches, state.DescribeBatch(batch))
	}
	return api.Bookings{
		Version: api.ReportVersion, GPUs: state.IndexesOf(s.Bookable()),
		Bookings: s.DescribeAll(s.Calendar.Bookings), Batches: batches, Models: s.Ground(nil).DistinctModels(),
	}, s.CheckCalendar()
}

// receipt says how a booking stands now, or that it has ended.
func (r *Service) receipt(s *state.Snapshot, b booking.Booking) api.Receipt {
	b.State = api.Ended
	if current := s.Calendar.Get(b.ID); current != nil {
		b = *current
	}
	receipt := api.Receipt{Version: api.ReportVersion, Booking: s.Describe(b)}
	if batch := s.Calendar.Batch(cmp.Or(b.Batch, b.ID)); batch != nil {
		receipt.Batch = new(state.DescribeBatch(*batch))
	}
	if b.Want.Exclusive && b.State != api.Ended && b.State != api.Queued {
		receipt.Notes = []string{r.disturbances(s, b)}
	}
	if b.State != api.Ended && b.State != api.Queued && !b.Want.Exclusive && !b.Maintenance {
		receipt.Notes = modelNotes(s.CardsOf(b.GPUs), b.Want)
	}
	for _, v := range s.Holders.Verdicts {
		note := fmt.Sprintf("%s also computes on GPU %d. sessiond does not stop services.", v.Unit, v.GPU)
		if v.Computes && b.Begun() && v.Card.In(b.GPUs) && !slices.Contains(receipt.Notes, note) {
			receipt.Notes = append(receipt.Notes, note)
		}
	}
	if b.State == api.Active && slices.Contains(s.Due, b.UID) {
		receipt.Notes = append(receipt.Notes,
			"The GPUs may not be open to you yet. sessiond keeps trying. To see why: sessiond status")
	}
	return receipt
}

// modelNotes tells a user what they may not expect of the GPUs that they got.
func modelNotes(cards []gpu.Card, want booking.Want) (notes []string) {
	var each []string
	var mixed, instance, mig bool
	for _, card := range cards {
		model := models.Of(card.GPU)
		each = append(each, fmt.Sprintf("GPU %d: %s", card.Index, model))
		mixed = mixed || model != models.Of(cards[0].GPU)
		instance, mig = instance || model.Profile != "", mig || model.MIG
	}
	switch list := strings.Join(each, "; "); {
	case want.Named != nil:
	case mixed:
		notes = append(notes, "These GPUs are of different models ("+list+"). To get only one model, add --model.")
	case instance && want.Model == "":
		notes = append(notes, "You get only a part of a card ("+list+"). To ask for a whole card, add --model.")
	}
	if mig && len(cards) > 1 {
		notes = append(notes, "With most drivers, a CUDA process that can see a MIG instance uses only that instance. "+
			`Start one process for each GPU, with CUDA_VISIBLE_DEVICES set to its UUID from "nvidia-smi -L".`)
	}
	return notes
}

func busyReceipt(s *state.Snapshot, busy *booking.BusyError) api.Receipt {
	return api.Receipt{Version: api.ReportVersion, Busy: &api.Busy{
		InTheWay: s.DescribeAll(busy.InTheWay), MaxGPUs: busy.MaxGPUs, Earliest: busy.Earliest, Latest: busy.Latest,
	}}
}

// disturbances tells the booker of an exclusive booking what it does not hold back.
func (r *Service) disturbances(s *state.Snapshot, b booking.Booking) string {
	present := slices.DeleteFunc(gate.Present(), func(uid api.UID) bool {
		return uid == b.UID || !slices.Contains(s.Exempt, uid)
	})
	var names []string
	for _, account := range r.Accounts.Recent(s.Policy.Exempt.Accounts, present) {
		names = append(names, account.Name)
	}
	users := "exempt users"
	if slices.Sort(names); names != nil {
		users += " (logged in now: " + strings.Join(names, ", ") + ")"
	}
	containers := "root's containers"
	if running := process.CountContainers(); running > 0 {
		containers += fmt.Sprintf(" (running now: %d)", running)
	}
	return fmt.Sprintf("These can still disturb your measurements: root and its services, %s, and %s. "+
		"Other users share %d%% of the CPUs.", users, containers, s.Policy.Booking.ExclusiveCPUPercent)
}

// actor names a caller who has changed a booking. Only its own user and root can.
func actor(c caller.Caller, b api.Booking) string {
	if c.UID == b.UID {
		return b.User
	}
	return "root"
}

func logBooking(b api.Booking, what string) {
	message := fmt.Sprintf("%s's booking %d %s: %s, %s from %s until %s",
		b.User, b.ID, what, b.State, b.GPUs.Phrase(), when.Format(b.Start), when.Format(b.End))
	if b.Note != "" {
		message += ": " + b.Note.String()
	}
	slog.Info(message,
		"SESSIOND_BOOKING", b.ID, "SESSIOND_USER", b.User, "SESSIOND_UID", b.UID, "SESSIOND_GPUS", b.GPUs)
}
