package booking

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// ReleaseNamed gives back the bookings, detached runs and sweeps that a user names by number or by name, and returns
// their numbers. It changes nothing if it fails.
func (c *Calendar) ReleaseNamed(names []string, uid api.UID, now time.Time) (ids []api.BookingID, _ error) {
	for _, name := range names {
		named, err := c.named(name, uid)
		if err != nil {
			return nil, err
		}
		ids = append(ids, named...)
	}
	return c.releaseEach(ids, uid, now), nil
}

// ReleaseAll gives back all that a user has.
func (c *Calendar) ReleaseAll(uid api.UID, now time.Time) ([]api.BookingID, error) {
	ids := c.owned(uid, func(Booking) bool { return true })
	if ids == nil {
		return nil, errors.New("you have no booking; \"sessiond bookings\" lists everyone's")
	}
	return c.releaseEach(ids, uid, now), nil
}

// owned returns a user's batches, and their other bookings, that match.
func (c Calendar) owned(uid api.UID, match func(Booking) bool) (ids []api.BookingID) {
	for _, batch := range c.Batches {
		if batch.Template.UID == uid && match(batch.Template) {
			ids = append(ids, batch.ID)
		}
	}
	for _, b := range c.Bookings {
		if b.UID == uid && b.Batch == 0 && match(b) {
			ids = append(ids, b.ID)
		}
	}
	return ids
}

func (c Calendar) named(name string, uid api.UID) ([]api.BookingID, error) {
	id, err := api.ParseBookingID(name)
	if err != nil {
		if ids := c.owned(uid, func(b Booking) bool { return name != "" && string(b.Name) == name }); ids != nil {
			return ids, nil
		}
		return nil, fmt.Errorf("you have no run named %.70q; \"sessiond bookings\" lists those that have not ended",
			name)
	}
	if batch := c.Batch(id); batch != nil {
		c = Calendar{Bookings: []Booking{{ID: id, UID: batch.Template.UID, User: batch.Template.User}}}
	}
	_, err = c.Meant(id, uid, nil)
	return []api.BookingID{id}, err
}

func (c *Calendar) releaseEach(ids []api.BookingID, by api.UID, now time.Time) []api.BookingID {
	ending := func(b Booking) Ending {
		if b.UID != by {
			return Revoked
		}
		return Released
	}
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	for _, id := range ids {
		if batch := c.Batch(id); batch != nil {
			c.Cancel(id, ending(batch.Template), now)
		} else if b := c.Get(id); b != nil { // else it went with its sweep
			c.End(id, now, ending(*b))
		}
	}
	return ids
}
