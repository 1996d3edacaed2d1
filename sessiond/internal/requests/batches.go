package requests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/caller"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

var validKey = regexp.MustCompile(`^[A-Z0-9]{26}$`)

// Submit enters a detached run or a sweep. Its receipt has the booking of the first run.
func (r *Service) Submit(ctx context.Context, c caller.Caller, request api.SubmitRequest) (api.Receipt, error) {
	r.Drivers.Refresh(ctx, r.Engine, false)
	s := r.Engine.Snapshot()
	err := checkTakesClaims(s)
	if err != nil {
		return api.Receipt{}, err
	}
	if !validKey.MatchString(request.Key) || request.Each.Maintenance {
		return api.Receipt{}, errors.New("a detached run needs a key of 26 capital letters and digits, " +
			"and cannot be for maintenance")
	}
	batch := booking.Batch{Key: request.Key, Sweep: request.Sweep, Runs: request.Runs, Parallel: request.Parallel}
	request.Each.Run, request.Each.Detach = true, true
	if batch.Template, err = newBooking(ctx, &s.State, c, request.Each); err != nil {
		return api.Receipt{}, err
	}
	if batch.Credentials, err = credentialsOf(ctx, c); err != nil {
		return api.Receipt{}, fmt.Errorf("your groups and limits cannot be read, so try again later: %w", err)
	}
	looking, cancel := slow.Share(ctx, 3)
	defer cancel()
	r.Engine.Look(looking)
	var entered api.Batch
	receipt, _, err := r.amend(ctx, c.UID, func(calendar *booking.Calendar, g booking.Ground) (booking.Booking, error) {
		id, err := calendar.Submit(batch, g)
		if err != nil {
			return booking.Booking{}, err
		}
		entered = state.DescribeBatch(*calendar.Batch(id))
		return *calendar.Get(calendar.LastID), nil
	})
	if err == nil {
		receipt.Batch = cmp.Or(receipt.Batch, &entered) // it may be over already
		logBooking(receipt.Booking, "was made for "+entered.Title())
	}
	return receipt, err
}

func (r *Service) releaseSeveral(
	ctx context.Context, c caller.Caller, request api.ReleaseRequest,
) (api.Receipt, error) {
	receipt := api.Receipt{Version: api.ReportVersion}
	if request.ID != 0 || request.GPUs != nil || request.All == (len(request.Names) > 0) {
		return receipt, errors.New("give either names or --all; to release only some GPUs, give one booking's number")
	}
	_, err := r.Engine.Amend(ctx, c.UID, func(calendar *booking.Calendar, g booking.Ground) (err error) {
		if request.All {
			receipt.Ended, err = calendar.ReleaseAll(c.UID, g.Now)
		} else {
			receipt.Ended, err = calendar.ReleaseNamed(request.Names, c.UID, g.Now)
		}
		return err
	})
	if err == nil {
		slog.Info(fmt.Sprintf("user %d has released %v", c.UID, receipt.Ended), "SESSIOND_UID", c.UID)
	}
	return receipt, err
}
