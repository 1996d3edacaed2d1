package requests

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/caller"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/notify"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

// Share changes who else may open a booking's GPUs.
func (r *Service) Share(ctx context.Context, c caller.Caller, request api.ShareRequest) (_ api.Receipt, err error) {
	if len(request.Users) == 0 {
		return api.Receipt{}, errors.New("name a user, as in: sessiond share bob")
	}
	var guests []booking.Guest
	notice, what := notify.Uninvited, "is no longer shared with"
	if !request.Unshare {
		notice, what = notify.Invited, "is shared with"
		if guests, err = lookUpGuests(ctx, request.Users); err != nil {
			return api.Receipt{}, err
		}
	}
	receipt, _, err := r.amend(ctx, c.UID, func(calendar *booking.Calendar, g booking.Ground) (booking.Booking, error) {
		b, err := calendar.Meant(request.ID, c.UID, nil)
		if err == nil && request.Unshare {
			guests, err = calendar.Unshare(b.ID, request.Users, g.Now)
		} else if err == nil {
			err = calendar.Get(b.ID).Invite(guests)
		}
		return b, err
	})
	if err != nil {
		return receipt, err
	}
	logBooking(receipt.Booking, fmt.Sprintf("%s %q", what, request.Users))
	r.tellGuests(ctx, guests, notice, receipt.Booking)
	return receipt, nil
}

// tellGuests waits until each has been looked up, and so has been sent their rule.
func (r *Service) tellGuests(
	ctx context.Context, guests []booking.Guest, notice func(api.UID, api.Booking) notify.Notice, b api.Booking,
) {
	for _, guest := range guests {
		lookedUp := func(s *state.Snapshot) bool { return !slices.Contains(s.LookingUp, guest.UID) }
		_, _ = r.Engine.Await(ctx, lookedUp) // else the rule is due
		r.Engine.Tell(notice(guest.UID, b))
	}
}

func lookUpGuests(ctx context.Context, names []string) (guests []booking.Guest, _ error) {
	if len(names) > booking.MaxGuests {
		return nil, fmt.Errorf("name at most %d users", booking.MaxGuests)
	}
	for _, name := range names {
		uid, err := api.LookUpUser(ctx, name)
		if err != nil {
			return nil, err
		}
		guests = append(guests, booking.Guest{UID: uid, User: name})
	}
	return guests, nil
}
