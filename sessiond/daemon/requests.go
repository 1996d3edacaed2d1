package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// checkBooks says why there is no calendar.
func (v *view) checkBooks() error {
	if v.mode != policy.ModeBooking {
		return errors.New("Slurm hands out this machine's GPUs. For a command: srun --gres=gpu:1 COMMAND; to keep them for a while: salloc --gres=gpu:1") //nolint:staticcheck // a name
	}
	return v.storeErr
}

// checkTakesRequests says why the calendar takes no new claim.
func (v *view) checkTakesRequests() error {
	if v.noPolicy && v.mode == policy.ModeBooking {
		return errors.New("the administrator's policy file has an error, so nothing new can be booked; please tell them")
	}
	return cmp.Or(v.checkBooks(), v.inventoryErr)
}

// amend makes a user's change to the calendar, hands over what that frees, and describes the booking afterwards.
// change returns the booking as it was just before, or for a new one just after.
func (d *daemon) amend(ctx context.Context, change func(*booking.Calendar, booking.Ground) (booking.Booking, error)) (api.Receipt, error) {
	d.reconciling.Lock()
	defer d.reconciling.Unlock()
	if ctx.Err() != nil {
		return api.Receipt{}, overloadError{errors.New("sessiond is too busy; try again")}
	}
	d.survey(context.WithoutCancel(ctx), false) // a grant must not name a driver that has just gone
	var b booking.Booking
	err := d.turn(ctx, func(c *booking.Calendar, g booking.Ground) (err error) {
		b, err = change(c, g)
		return err
	})
	if busy, is := errors.AsType[*booking.BusyError](err); is {
		return d.busyReceipt(busy), nil
	}
	if err != nil {
		return api.Receipt{}, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reconcileTimeout)
	defer cancel()
	_, _ = d.patrol(ctx) // if the scan fails, the booking is pending
	return d.receipt(b), nil
}

func (d *daemon) book(ctx context.Context, c caller, request api.BookRequest) (api.Receipt, error) {
	v := d.view.Load()
	if err := v.checkTakesRequests(); err != nil {
		return api.Receipt{}, err
	}
	b, err := v.newBooking(ctx, c, request)
	if err != nil {
		return api.Receipt{}, err
	}
	d.lookAgain(ctx) // to find the user's own card, or an empty one
	receipt, err := d.amend(ctx, func(calendar *booking.Calendar, g booking.Ground) (booking.Booking, error) {
		id, err := calendar.Book(b, request.Wait, g)
		if err != nil {
			return b, err
		}
		return *calendar.Get(id), nil
	})
	if err == nil && receipt.Busy == nil {
		d.logBooking(receipt.Booking, "was made by "+c.uid.Name())
	}
	return receipt, err
}

func (v *view) newBooking(ctx context.Context, c caller, request api.BookRequest) (b booking.Booking, err error) {
	b = booking.Booking{UID: c.uid, Note: request.Note, Maintenance: request.Maintenance, Run: request.Run}
	switch {
	case c.uid != 0 && (request.User != "" || request.Maintenance):
		return b, errors.New("only root may book for others or for maintenance; use sudo")
	case request.User != "" && (request.Maintenance || request.Run):
		return b, errors.New("a booking for another user can be neither a run nor maintenance")
	case request.User != "":
		if b.UID, err = api.LookUpUser(ctx, request.User); err != nil {
			return b, err
		}
	}
	b.User, _ = b.UID.LookUp(ctx) // a number will do
	if b.Limits, err = v.policy.Booking.LimitsOf(ctx, c.uid); err != nil {
		return b, err
	}
	if b.Want, err = v.want(request, b.Limits); err != nil {
		return b, err
	}
	b.Rolling = request.Run && request.Seconds == 0 && request.Until.IsZero()
	if request.Run || request.Wait {
		b.Process, err = c.id()
	}
	return b, err
}

func (v *view) want(request api.BookRequest, limits booking.Limits) (booking.Want, error) {
	want := booking.Want{
		Count: cmp.Or(request.Count, 1), Exclusive: request.Exclusive, Length: when.Duration(request.Seconds) * when.Duration(time.Second),
		At: request.At.UTC().Truncate(time.Second), Until: request.Until.UTC().Truncate(time.Second),
	}
	cards, err := v.inventory.Pick(request.GPUs)
	unmanaged := slices.IndexFunc(cards, func(card gpu.Card) bool { return !card.Managed })
	switch {
	case err != nil:
		return want, err
	case request.Exclusive && len(cards) > 0 || request.Count != 0 && (request.Exclusive || len(cards) > 0):
		return want, errors.New("give only one of a count, a list of GPUs and exclusive")
	case want.Length != 0 && !want.Until.IsZero():
		return want, errors.New("give a length or an end, and not both")
	case unmanaged >= 0:
		return want, fmt.Errorf("GPU %d is open to all, and needs no booking", cards[unmanaged].Index)
	case request.Exclusive:
		cards = v.inventory.Select(true)
	}
	if len(cards) > 0 {
		want.Named, want.Count = namesOf(cards), len(cards)
	}
	if want.Length == 0 && want.Until.IsZero() {
		want.Length = min(v.policy.Booking.DefaultDuration, cmp.Or(limits.MaxDuration, when.Duration(when.Longest)))
	}
	return want, nil
}

func (d *daemon) extend(ctx context.Context, c caller, request api.ExtendRequest) (api.Receipt, error) {
	v := d.view.Load()
	if err := v.checkTakesRequests(); err != nil {
		return api.Receipt{}, err
	}
	if (request.Seconds == 0) == request.Until.IsZero() {
		return api.Receipt{}, errors.New("give either how much longer, or a new end")
	}
	limits, err := v.policy.Booking.LimitsOf(ctx, c.uid)
	if err != nil {
		return api.Receipt{}, err
	}
	receipt, err := d.amend(ctx, func(calendar *booking.Calendar, g booking.Ground) (booking.Booking, error) {
		b, err := calendar.Meant(request.ID, c.uid, nil)
		if err != nil {
			return b, err
		}
		end := cmp.Or(request.Until.UTC().Truncate(time.Second), b.End.Add(time.Duration(request.Seconds)*time.Second))
		if err := calendar.Extend(b.ID, end, limits, g); err != nil {
			return b, err
		}
		if c.uid != b.UID { // root's leave is for this once
			calendar.Get(b.ID).Limits = b.Limits
		}
		return b, nil
	})
	if err == nil && receipt.Busy == nil {
		d.logBooking(receipt.Booking, "was extended by "+c.uid.Name())
	}
	return receipt, err
}

func (d *daemon) release(ctx context.Context, c caller, request api.ReleaseRequest) (api.Receipt, error) {
	v := d.view.Load()
	cards, err := v.inventory.Pick(request.GPUs)
	if err := cmp.Or(v.checkBooks(), err); err != nil {
		return api.Receipt{}, err
	}
	receipt, err := d.amend(ctx, func(calendar *booking.Calendar, g booking.Ground) (booking.Booking, error) {
		b, err := calendar.Meant(request.ID, c.uid, namesOf(cards))
		if err != nil {
			return b, err
		}
		ending := booking.Released
		if c.uid != b.UID {
			ending = booking.Revoked
		}
		return b, calendar.Release(b.ID, namesOf(cards), ending, g.Now)
	})
	if err != nil {
		return receipt, err
	}
	b := receipt.Booking
	if receipt.Released = indexesOf(cards); b.State == api.Ended {
		receipt.Released = b.GPUs
	} else if c.uid != b.UID {
		d.tell(notice{Event: "ended", UID: b.UID, Booking: b.ID}, "Root has taken %s from booking %d.", receipt.Released.Phrase(), b.ID)
	} else {
		d.logBooking(b, "gave back "+receipt.Released.Phrase())
	}
	for _, verdict := range d.seen.Load().verdicts {
		if verdict.UID == b.UID && verdict.Standing == api.Overrun && slices.Contains(receipt.Released, verdict.GPU) {
			receipt.Notes = append(receipt.Notes, fmt.Sprintf("%s still holds GPU %d, so nobody else can have it; %s.", verdict.Phrase(), verdict.GPU, verdict.Fate()))
		}
	}
	receipt.Notes = fewOf(receipt.Notes)
	return receipt, nil
}

// enterBooking moves the process of a run into a scope that has the run's GPUs alone.
func (d *daemon) enterBooking(ctx context.Context, c caller, id api.BookingID) error {
	self, err := c.id()
	if err != nil {
		return err
	}
	// Held until the scope exists, for the next change of the user's rule to find it.
	d.placing.RLock()
	defer d.placing.RUnlock()
	v := d.view.Load()
	b := v.inForce().Get(id)
	if b == nil || b.Process != self || b.State != api.Active {
		return fmt.Errorf("booking %d is not an active run of this process", id)
	}
	exempt, _ := v.policy.Exempt.Exempts(ctx, c.uid) // else not
	return d.gate.PlaceRun(ctx, self.PID, c.uid, id, v.rule(c.uid, exempt))
}
