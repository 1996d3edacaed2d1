package booking

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// MaxGuests is how many users one booking can be shared with.
const MaxGuests = 32

var errTooManyGuests = fmt.Errorf("a booking can be shared with at most %d users; name fewer", MaxGuests)

// Guest is a user who may open the GPUs of another's booking.
type Guest struct {
	UID  api.UID `json:"uid"`
	User string  `json:"user"`
}

// Admits reports whether a user is the booking's owner or one of its guests.
func (b Booking) Admits(uid api.UID) bool {
	return b.UID == uid || slices.ContainsFunc(b.Guests, func(guest Guest) bool { return guest.UID == uid })
}

// Users returns the owner and the guests.
func (b Booking) Users() []api.UID {
	users := []api.UID{b.UID}
	for _, guest := range b.Guests {
		users = append(users, guest.UID)
	}
	return users
}

// Invite adds guests to the booking. It changes nothing if it fails.
func (b *Booking) Invite(guests []Guest) error {
	shared := Booking{UID: b.UID, Guests: slices.Clone(b.Guests)}
	for _, guest := range guests {
		if guest.UID == b.UID {
			return fmt.Errorf("the booking already belongs to %s; name another user", guest.User)
		} else if !shared.Admits(guest.UID) {
			shared.Guests = append(shared.Guests, guest)
		}
	}
	if len(shared.Guests) > MaxGuests {
		return errTooManyGuests
	} else if b.Nested {
		return errNested(*b, "share")
	}
	b.Guests = shared.Guests
	return nil
}

// Unshare takes guests off a booking, and returns them. They go by name, so that one whose account is gone can be.
// It changes nothing if it fails.
func (c *Calendar) Unshare(id api.BookingID, names []string, now time.Time) (gone []Guest, _ error) {
	b := c.Get(id)
	for _, name := range names {
		if !slices.ContainsFunc(b.Guests, func(guest Guest) bool { return guest.User == name }) {
			return nil, fmt.Errorf("booking %d is not shared with %.40q; \"sessiond bookings\" lists its guests",
				id, name)
		}
	}
	var kept []Guest
	for _, guest := range b.Guests {
		if slices.Contains(names, guest.User) {
			gone = append(gone, guest)
			c.shutOut(guest.UID, *b, b.GPUs, now)
		} else {
			kept = append(kept, guest)
		}
	}
	b.Guests = kept
	return gone, nil
}
