// Package requests turns users' requests about bookings into changes of the calendar, and answers them with receipts.
// What is slow about a request, such as looking its user up, happens here and holds up nobody else.
package requests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/caller"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/host"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/notify"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/nss"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// Service serves the commands about bookings.
type Service struct {
	Engine   *engine.Engine
	Gate     *gate.Gate
	Drivers  *host.Drivers
	Accounts *host.Accounts
}

// checkTakesClaims says why the calendar takes no new claim.
func checkTakesClaims(s *state.Snapshot) error {
	if s.NoPolicy && s.Mode == policy.ModeBooking {
		return errors.New("the administrator's policy file has an error, so nothing new can be booked; " +
			"please tell them")
	}
	if len(s.Inventory.Cards) == 0 {
		return cmp.Or(s.CheckCalendar(), s.InventoryErr)
	}
	return s.CheckCalendar()
}

// amend makes a user's change to the calendar, and describes the booking afterwards.
// change returns the booking as it was just before, or for a new one just after.
func (r *Service) amend(ctx context.Context, user api.UID,
	change func(*booking.Calendar, booking.Ground) (booking.Booking, error),
) (api.Receipt, *state.Snapshot, error) {
	var b booking.Booking
	s, err := r.Engine.Amend(ctx, user, func(c *booking.Calendar, g booking.Ground) (err error) {
		b, err = change(c, g)
		return err
	})
	if busy, is := errors.AsType[*booking.BusyError](err); is {
		return busyReceipt(s, busy), s, nil
	}
	if err != nil {
		return api.Receipt{}, s, err
	}
	if s.LacksUVM() {
		r.Drivers.Refresh(ctx, r.Engine, false)
		s = r.Engine.Snapshot()
	}
	return r.receipt(s, b), s, nil
}

// Book books GPUs, queues for them, or says why they are busy.
func (r *Service) Book(ctx context.Context, c caller.Caller, request api.BookRequest) (api.Receipt, error) {
	r.Drivers.Refresh(ctx, r.Engine, false) // a grant must not name a driver that has just gone
	s := r.Engine.Snapshot()
	if err := checkTakesClaims(s); err != nil {
		return api.Receipt{}, err
	}
	if request.Run && request.Detach {
		return api.Receipt{}, errors.New("a detached run needs a command; call Submit")
	}
	b, err := newBooking(ctx, &s.State, c, request)
	if err != nil {
		return api.Receipt{}, err
	}
	looking, cancel := slow.Share(ctx, 3)
	defer cancel()
	r.Engine.Look(looking) // to find the user's own card, or an empty one
	receipt, _, err := r.amend(ctx, b.UID, func(calendar *booking.Calendar, g booking.Ground) (booking.Booking, error) {
		id, err := calendar.Book(b, request.Wait, g)
		if err != nil {
			return b, err
		}
		return *calendar.Get(id), nil
	})
	if err == nil && receipt.Busy == nil {
		logBooking(receipt.Booking, "was made by "+actor(c, receipt.Booking))
		r.tellGuests(ctx, b.Guests, notify.Invited, receipt.Booking)
	}
	return receipt, err
}

func newBooking(
	ctx context.Context, s *state.State, c caller.Caller, request api.BookRequest,
) (b booking.Booking, err error) {
	b = booking.Booking{
		UID: c.UID, Note: request.Note, Maintenance: request.Maintenance, Run: request.Run, Name: request.Name,
	}
	switch {
	case c.UID != 0 && (request.User != "" || request.Maintenance):
		return b, errors.New("only root may book for other users or for maintenance; use sudo")
	case request.User != "" && (request.Maintenance || request.Run):
		return b, errors.New("--user cannot be used with --maintenance, or for a run")
	case request.User != "":
		if b.UID, err = api.LookUpUser(ctx, request.User); err != nil {
			return b, err
		}
	}
	if b.User, err = b.UID.LookUp(ctx); errors.Is(err, nss.ErrNotFound) {
		return b, fmt.Errorf("user %d has no account on this machine, so it cannot book; "+
			"if it should have one, the user directory may be down: please tell the administrator", b.UID)
	} else if err != nil {
		return b, fmt.Errorf("your account cannot be looked up, so try again later: %w", err)
	}
	if b.Limits, err = s.Policy.Booking.LimitsOf(ctx, c.UID); err != nil {
		return b, err
	}
	if b.Want, err = want(s, request, b.Limits); err != nil {
		return b, err
	}
	b.Rolling = request.Run && request.Seconds == 0 && request.Until.IsZero()
	guests, err := lookUpGuests(ctx, request.With)
	if err = cmp.Or(err, b.Invite(guests)); err == nil && (request.Run || request.Wait) && !request.Detach {
		b.Process, err = c.ID()
	}
	return b, err
}

func want(s *state.State, request api.BookRequest, limits booking.Limits) (booking.Want, error) {
	want := booking.Want{
		Count: cmp.Or(request.Count, 1), Exclusive: request.Exclusive, Needs: request.Needs,
		Length: when.Duration(request.Seconds) * when.Duration(time.Second),
		At:     request.At.UTC().Truncate(time.Second), Until: request.Until.UTC().Truncate(time.Second),
	}
	cards, err := s.Inventory.Pick(request.GPUs)
	unmanaged := slices.IndexFunc(cards, func(card gpu.Card) bool { return !card.Managed })
	switch {
	case err != nil:
		return want, err
	case request.Exclusive && len(cards) > 0 || request.Count != 0 && (request.Exclusive || len(cards) > 0):
		return want, errors.New("give only one of --gpus, --gpu-ids and --exclusive")
	case request.Needs != api.Needs{} && (request.Exclusive || len(cards) > 0):
		return want, errors.New("--model and --memory let sessiond choose the GPUs, " +
			"so they cannot be used with --gpu-ids or --exclusive")
	case want.Length != 0 && !want.Until.IsZero():
		return want, errors.New("give either --for or --until, not both")
	case unmanaged >= 0:
		return want, fmt.Errorf("GPU %d is open to all users, so it needs no booking", cards[unmanaged].Index)
	case request.Exclusive:
		cards = s.Bookable()
	}
	for _, card := range cards {
		if units := s.ServicesOn(card); units != nil {
			return want, fmt.Errorf("GPU %d is assigned to %s, and cannot be booked; choose another",
				card.Index, units[0])
		}
		unusable := card.Unidentified() || card.NoInstances && !request.Maintenance
		if why := s.Unavailable(card); unusable && why != "" {
			return want, fmt.Errorf("GPU %d cannot be booked now: %s", card.Index, why)
		}
	}
	if len(cards) > 0 {
		want.Named, want.Count = state.NamesOf(cards), len(cards)
	}
	if want.Length == 0 && want.Until.IsZero() {
		want.Length = min(s.Policy.Booking.DefaultDuration, cmp.Or(limits.MaxDuration, when.Duration(when.Longest)))
	}
	return want, nil
}

// Extend moves a booking's end, or says why it cannot move.
func (r *Service) Extend(ctx context.Context, c caller.Caller, request api.ExtendRequest) (api.Receipt, error) {
	s := r.Engine.Snapshot()
	if err := checkTakesClaims(s); err != nil {
		return api.Receipt{}, err
	}
	if (request.Seconds == 0) == request.Until.IsZero() {
		return api.Receipt{}, errors.New("give either --by or --until")
	}
	limits, err := s.Policy.Booking.LimitsOf(ctx, c.UID)
	if err != nil {
		return api.Receipt{}, err
	}
	receipt, _, err := r.amend(ctx, c.UID, func(calendar *booking.Calendar, g booking.Ground) (booking.Booking, error) {
		b, err := calendar.Meant(request.ID, c.UID, nil)
		if err != nil {
			return b, err
		}
		for _, card := range s.CardsOf(b.GPUs) {
			if units := s.ServicesOn(card); units != nil {
				return b, fmt.Errorf("GPU %d is now assigned to %s, so this booking cannot be extended; "+
					"book another GPU", card.Index, units[0])
			}
		}
		end := cmp.Or(request.Until.UTC().Truncate(time.Second), b.End.Add(time.Duration(request.Seconds)*time.Second))
		if err := calendar.Extend(b.ID, end, limits, g); err != nil {
			return b, err
		}
		if c.UID != b.UID { // root's leave is for this once
			calendar.Get(b.ID).Limits = b.Limits
		}
		return b, nil
	})
	if err == nil && receipt.Busy == nil {
		logBooking(receipt.Booking, "was extended by "+actor(c, receipt.Booking))
	}
	return receipt, err
}

// Release gives back a booking, or some of its GPUs.
func (r *Service) Release(ctx context.Context, c caller.Caller, request api.ReleaseRequest) (api.Receipt, error) {
	s := r.Engine.Snapshot()
	cards, err := s.Inventory.Pick(request.GPUs)
	if err := cmp.Or(s.CheckCalendar(), err); err != nil {
		return api.Receipt{}, err
	}
	if s.Calendar.Batch(request.ID) != nil && cards == nil {
		request.ID, request.Names = 0, append(request.Names, request.ID.String())
	}
	if request.All || request.Names != nil {
		return r.releaseSeveral(ctx, c, request)
	}
	receipt, s, err := r.amend(ctx, c.UID, func(calendar *booking.Calendar, g booking.Ground) (booking.Booking, error) {
		b, err := calendar.Meant(request.ID, c.UID, state.NamesOf(cards))
		if err != nil {
			return b, err
		}
		ending := booking.Released
		if c.UID != b.UID {
			ending = booking.Revoked
		}
		return b, calendar.Release(b.ID, state.NamesOf(cards), ending, g.Now)
	})
	if err != nil {
		return receipt, err
	}
	b := receipt.Booking
	if receipt.Released = state.IndexesOf(cards); b.State == api.Ended {
		receipt.Released = b.GPUs
	} else if c.UID != b.UID {
		r.Engine.Tell(notify.Taken(b, receipt.Released))
	} else {
		logBooking(b, "gave back "+receipt.Released.Phrase())
	}
	for _, v := range s.Holders.Verdicts {
		if v.UID == b.UID && v.Standing == api.Overrun && slices.Contains(receipt.Released, v.GPU) {
			receipt.Notes = append(receipt.Notes,
				fmt.Sprintf("GPU %d is not free for others yet, because %s is still using it; %s.",
					v.GPU, v.Phrase(), v.Fate()))
		}
	}
	receipt.Notes = notify.FewOf(receipt.Notes)
	return receipt, nil
}

// Enter moves the process of a run into a scope that has the run's GPUs alone.
func (r *Service) Enter(ctx context.Context, c caller.Caller, id api.BookingID) error {
	p, err := c.Open()
	if err != nil {
		return err
	}
	defer p.Close()
	return enter(ctx, r.Engine.Place, c.UID, p, id, func(rule gate.Rule) error {
		return r.Gate.PlaceRun(ctx, p.PID, c.UID, id, rule)
	})
}

// enter checks the process last of all, since systemd moves whichever one has its number by then.
func enter(ctx context.Context, place func(context.Context, api.UID, func(engine.Placing) error) error,
	uid api.UID, p *process.Handle, id api.BookingID, move func(gate.Rule) error,
) error {
	return place(ctx, uid, func(by engine.Placing) error {
		self, err := p.ID()
		if err != nil {
			return err
		}
		if b := by.InForce().Get(id); b == nil || b.Process != self || b.State != api.Active {
			return fmt.Errorf("booking %d is not an active run of this process", id)
		}
		return move(by.Rule)
	})
}
