package booking

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// Limits that no policy changes.
const (
	MaxNote     = 200  // characters
	MaxBookings = 32   // of one user
	MaxWaiters  = 32   // of one user, beside those
	MaxQueue    = 4000 // of all users together
)

// A start that is this late still means now: it took time to type.
const lateness = time.Minute

// validName cannot be taken for a number or a flag.
var validName = regexp.MustCompile(`^\pL[\pL\pM\pN_.=+-]{0,63}$`)

var errTooFar = fmt.Errorf("the booking would end more than %s from now; give an earlier end",
	when.Duration(when.Longest))

// BusyError says why the GPUs cannot be had.
type BusyError struct {
	InTheWay []Booking
	MaxGPUs  int       // set where the user's own limit is what stops them
	Earliest time.Time // the first whole minute at which it could start
	Latest   time.Time // the last end that an extension could have
}

func (*BusyError) Error() string { return "the GPUs are busy" }

// Book enters b, of which the caller has filled in all above State, and returns its number. With wait, a
// booking that does not fit is queued. It changes nothing if it fails.
func (c *Calendar) Book(b Booking, wait bool, g Ground) (api.BookingID, error) {
	b.ID, b.Made, b.Told, b.State = c.LastID+1, g.Now, g.Now, api.Scheduled
	b.Start = later(g.Now, b.Want.At)
	b.End = b.Want.endFrom(b.Start)
	if err := b.check(g); err != nil {
		return 0, err
	}
	if err := c.findRoom(&b, wait, g); err != nil {
		return 0, err
	}
	if err := c.checkRoom(b); err != nil {
		return 0, err
	}
	if b.State == api.Scheduled && !b.Start.After(g.Now) {
		b.State = api.Pending
	}
	behind := b.Turn + 1
	b.untie()
	c.LastID, c.Bookings = b.ID, append(c.Bookings, b)
	if wait && !b.Nested {
		c.placeEstimates(g, slices.DeleteFunc(c.waiters(), func(other *Booking) bool { return other.Turn < behind }))
		c.promiseStarts(g)
	}
	c.forgetIdled(b.UID)
	return b.ID, nil
}

// findRoom gives b its GPUs and its time. With wait, it may take those of the waiters whose turn is later.
func (c Calendar) findRoom(b *Booking, wait bool, g Ground) error {
	if b.Want.Named != nil && c.Current().nest(b, g) {
		return nil
	}
	lastTurn := math.MaxInt
	if wait {
		b.Turn = c.turnOf(b.UID, g)
		lastTurn = b.Turn
	}
	t := c.timelineUpTo(lastTurn, g, b.Want.Named)
	if b.GPUs = t.pick(*b, b.Start, b.End); b.GPUs != nil || c.Current().nest(b, g) {
		return nil
	}
	if !wait {
		return c.busy(*b, t)
	}
	b.State, b.Estimate = api.Queued, true
	if b.Start, b.End, b.GPUs = t.firstRoom(b); b.End.Sub(g.Now) > when.Longest {
		return fmt.Errorf("the GPUs are booked for the next %s; ask for fewer", when.Duration(when.Longest))
	}
	return nil
}

// untie drops what a booking needs only in the queue, once it is out. It then outlives the process that asked for it.
func (b *Booking) untie() {
	if b.State == api.Queued {
		return
	}
	if b.Turn, b.Estimate = 0, false; !b.Run {
		b.Process = process.ID{}
	}
}

func (b Booking) check(g Ground) error {
	want, limits, impossible := b.Want, b.Limits, b.Want.checkPossible(g)
	horizon := cmp.Or(limits.Horizon, when.Duration(when.Longest))
	switch {
	case utf8.RuneCountInString(string(b.Note)) > MaxNote:
		return fmt.Errorf("the note is over the limit of %d characters; shorten it", MaxNote)
	case b.Name != "" && !validName.MatchString(string(b.Name)):
		return errors.New("a name must start with a letter, and can have up to 64 letters, digits and any of _.=+-; " +
			"give another name")
	case b.Name == "all":
		return errors.New(`the name "all" could be confused with "release --all"; give another name`)
	case len(b.Guests) > MaxGuests:
		return errTooManyGuests
	case impossible != nil:
		return impossible
	case limits.MaxGPUs > 0 && want.Count > limits.MaxGPUs:
		return fmt.Errorf("you asked for %d GPUs, but your limit is %d at a time (max_gpus); ask for fewer",
			want.Count, limits.MaxGPUs)
	case !want.At.IsZero() && want.At.Before(g.Now.Add(-lateness)):
		return fmt.Errorf("%s is in the past; give a later start", when.Format(want.At))
	case b.Start.Sub(g.Now) > time.Duration(horizon):
		return fmt.Errorf("you can book at most %s ahead (horizon); start by %s",
			horizon, when.Format(g.Now.Add(time.Duration(horizon))))
	case !b.End.After(b.Start):
		return fmt.Errorf("the booking would end at %s, which is not after its start; give a later end",
			when.Format(b.End))
	case b.End.Sub(g.Now) > when.Longest:
		return errTooFar
	}
	return b.checkLength(b.End)
}

func (b Booking) checkLength(end time.Time) error {
	if most := time.Duration(b.Limits.MaxDuration); most > 0 && end.Sub(b.Start) > most {
		return fmt.Errorf("your bookings can last at most %s (max_duration), so this one must end by %s",
			b.Limits.MaxDuration, when.Format(b.Start.Add(most)))
	}
	return nil
}

func (c Calendar) checkRoom(b Booking) error {
	queued := b.State == api.Queued
	alike := len(c.Select(func(other Booking) bool {
		return other.UID == b.UID && (other.State == api.Queued) == queued
	}))
	switch {
	case queued && len(c.Bookings) >= MaxQueue && len(c.Queue()) >= MaxQueue:
		return fmt.Errorf("the queue has %d requests, which is the limit; try again when some have started", MaxQueue)
	case queued && alike >= MaxWaiters:
		return fmt.Errorf("%s has %d requests in the queue, which is the limit; try again when one has started",
			b.User, MaxWaiters)
	case !queued && alike >= MaxBookings:
		return fmt.Errorf("%s has %d bookings, which is the limit; release one first", b.User, MaxBookings)
	}
	return nil
}

func (c Calendar) busy(b Booking, t *timeline) *BusyError {
	others := c.Select(func(other Booking) bool {
		return other.overlaps(b.Start, b.End) ||
			b.Rolling && other.State == api.Queued && other.overlaps(b.Start, other.End) // see firstOpenTo
	})
	busy := inTheWay(b, b.Want.pools(t.ground), others)
	busy.Earliest, _ = t.earliest(&b, time.Minute, time.Time{})
	return busy
}

func inTheWay(b Booking, pools [][]GPU, others []Booking) *BusyError {
	if slices.ContainsFunc(pools, func(pool []GPU) bool { return len(free(b, pool, others)) >= b.Want.Count }) {
		own := slices.DeleteFunc(others, func(other Booking) bool { return other.UID != b.UID })
		return &BusyError{MaxGPUs: b.Limits.MaxGPUs, InTheWay: own}
	}
	all := slices.Concat(pools...)
	elsewhere := func(other Booking) bool { return len(free(b, all, []Booking{other})) == len(all) }
	return &BusyError{InTheWay: slices.DeleteFunc(others, elsewhere)}
}

// Extend moves a booking's end, under the limits that hold now. It changes nothing if it fails.
func (c *Calendar) Extend(id api.BookingID, end time.Time, limits Limits, g Ground) error {
	b := *c.Get(id)
	b.Limits = limits
	switch {
	case b.State == api.Queued:
		return fmt.Errorf("booking %d is still in the queue; extend it once it has started", id)
	case b.Nested:
		return errNested(b, "extend")
	case !end.After(b.End):
		return fmt.Errorf("booking %d already lasts until %s; give a later time, and include the day",
			id, when.Format(b.End))
	case end.Sub(g.Now) > when.Longest:
		return errTooFar
	case limits.MaxGPUs > 0 && len(b.GPUs) > limits.MaxGPUs:
		return fmt.Errorf("booking %d has %d GPUs, but your limit is %d at a time (max_gpus); release some first",
			id, len(b.GPUs), limits.MaxGPUs)
	}
	if err := b.checkLength(end); err != nil {
		return err
	}
	if latest := c.Reach(b, end); latest.Before(end) {
		busy := inTheWay(b, [][]GPU{b.GPUs}, c.rivals(&b, end))
		busy.Latest = latest
		return busy
	}
	*c.Get(id) = b
	c.stretch(c.Get(id), end, g)
	return nil
}

// Release gives back some of a booking's GPUs, or all if none is named. What is left is not exclusive.
func (c *Calendar) Release(id api.BookingID, gpus []GPU, ending Ending, now time.Time) error {
	b := c.Get(id)
	if gpus != nil && b.State == api.Queued {
		return fmt.Errorf("booking %d is still in the queue, and has no GPUs yet; release it without --gpu-ids", id)
	}
	for _, gpu := range gpus {
		if !gpu.In(b.GPUs) {
			return fmt.Errorf("booking %d does not have GPU %d; \"sessiond bookings\" shows which it has",
				id, gpu.Index)
		}
	}
	kept := slices.DeleteFunc(slices.Clone(b.GPUs), func(gpu GPU) bool { return gpu.In(gpus) })
	if gpus == nil || len(kept) == 0 {
		c.End(id, now, ending)
		return nil
	}
	if b.State == api.Active {
		b.Returned = slices.Concat(b.Returned, uses(gpus, now))
	}
	b.GPUs, b.Want.Named, b.Want.Count, b.Want.Exclusive = kept, kept, len(kept), false
	c.leave(*b, gpus, now)
	return nil
}

// Meant returns the booking that a user means by a number, or by none. With gpus, it is one that has them.
func (c Calendar) Meant(id api.BookingID, uid api.UID, gpus []GPU) (Booking, error) {
	if id != 0 {
		b := c.Get(id)
		switch {
		case b == nil:
			return Booking{}, fmt.Errorf("there is no booking %d; \"sessiond history\" shows those that have ended", id)
		case b.UID != uid && uid != 0:
			return Booking{}, fmt.Errorf("booking %d belongs to %s; only they or root can change it", id, b.User)
		}
		return *b, nil
	}
	own := c.Select(func(b Booking) bool { return b.UID == uid })
	for _, narrower := range []func(Booking) bool{
		func(b Booking) bool { return !b.Nested },
		func(b Booking) bool { return gpus != nil && gpus[0].In(b.GPUs) }, Booking.Begun,
	} {
		if fewer := (Calendar{Bookings: own}).Select(narrower); fewer != nil {
			own = fewer
		}
	}
	var ids []string
	for _, b := range own {
		ids = append(ids, b.ID.String())
	}
	switch len(own) {
	case 0:
		return Booking{}, errors.New("you have no booking; \"sessiond bookings\" lists everyone's")
	case 1:
		return own[0], nil
	}
	return Booking{}, fmt.Errorf("you have several bookings (%s); give the number of the one that you mean",
		strings.Join(ids, ", "))
}
