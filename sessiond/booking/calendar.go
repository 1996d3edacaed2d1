package booking

import (
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// Calendar is every booking that has not ended. Change only a Clone: readers share the original.
type Calendar struct {
	LastID    api.BookingID `json:"last_id"`
	Bookings  []Booking     `json:"bookings"` // in the order in which they were made
	Leftovers []Leftover    `json:"leftovers"`
	Batches   []Batch       `json:"batches,omitempty"`
	Idled     []Record      `json:"idled,omitempty"` // each user's last booking, if it ended for idleness
	Unfiled   []Record      `json:"-"`               // ended, and not yet in the history
}

// Leftover is a GPU that its last booker may still be able to open, or still hold.
type Leftover struct {
	GPU     GPU           `json:"gpu"`
	UID     api.UID       `json:"uid"`
	Booking api.BookingID `json:"booking"`
	Ended   time.Time     `json:"ended"`
}

// Ground is what the calendar is told of the machine.
type Ground struct {
	Now        time.Time // in whole seconds
	GPUs       []GPU     // that can be booked, by index
	Holds      []Hold    // but for those of services
	Busy       []GPU     // that a service computes on; they are given last, but are in nobody's way
	Absent     []GPU     // booked parts of cards that the machine does not have now; their bookings stay pending
	Ended      func(process.ID) bool
	WarnBefore []when.Duration
	Boot       string // names this boot of the machine
	FIFO       bool   // else users take turns in the queue

	Models map[GPU]api.Model // of GPUs
}

// Hold says that a user has a GPU open. For a container, that is root.
type Hold struct {
	GPU GPU
	UID api.UID
}

// Clone returns a calendar that can be changed. A booking's own slices are replaced, never changed.
func (c Calendar) Clone() Calendar {
	batches := slices.Clone(c.Batches)
	for i := range batches {
		batches[i].Tasks = slices.Clone(batches[i].Tasks)
	}
	return Calendar{
		LastID: c.LastID, Bookings: slices.Clone(c.Bookings), Leftovers: slices.Clone(c.Leftovers),
		Batches: batches, Idled: slices.Clone(c.Idled), Unfiled: slices.Clone(c.Unfiled),
	}
}

// Get returns a booking, to read or to change in place, or nil.
func (c Calendar) Get(id api.BookingID) *Booking {
	if i := slices.IndexFunc(c.Bookings, func(b Booking) bool { return b.ID == id }); i >= 0 {
		return &c.Bookings[i]
	}
	return nil
}

// Select returns the bookings that match.
func (c Calendar) Select(match func(Booking) bool) (bookings []Booking) {
	for _, b := range c.Bookings {
		if match(b) {
			bookings = append(bookings, b)
		}
	}
	return bookings
}

// On returns the booking that a GPU is under now, pending or active.
func (c Calendar) On(gpu GPU) (Booking, bool) {
	i := slices.IndexFunc(c.Bookings, func(b Booking) bool { return b.Begun() && !b.Nested && gpu.CoveredBy(b.GPUs) })
	if i < 0 {
		return Booking{}, false
	}
	return c.Bookings[i], true
}

// Exclusive returns the booking that has the whole machine now.
func (c Calendar) Exclusive() (Booking, bool) {
	i := slices.IndexFunc(c.Bookings, func(b Booking) bool { return b.State == api.Active && b.Want.Exclusive })
	if i < 0 {
		return Booking{}, false
	}
	return c.Bookings[i], true
}

// Queue returns the queued bookings, in order.
func (c Calendar) Queue() (queue []Booking) {
	for _, b := range c.waiters() {
		queue = append(queue, *b)
	}
	return queue
}

// End takes a booking out of the calendar. A waiter leaves no record.
func (c *Calendar) End(id api.BookingID, now time.Time, ending Ending) {
	b := *c.Get(id)
	c.Bookings = slices.DeleteFunc(c.Bookings, func(other Booking) bool { return other.ID == id })
	if b.State != api.Queued {
		c.Unfiled = append(c.Unfiled, b.Record(now, ending))
	}
	c.detach(b.Record(now, ending))
	if ending == Idle || ending == LowLoad {
		c.forgetIdled(b.UID)
		c.Idled = append(c.Idled, b.Record(now, ending))
	}
	c.leave(b, b.GPUs, earlier(b.End, now))
}

func (c *Calendar) forgetIdled(uid api.UID) {
	c.Idled = slices.DeleteFunc(c.Idled, func(r Record) bool { return r.UID == uid })
}

func (c *Calendar) leave(b Booking, gpus []GPU, ended time.Time) {
	for _, uid := range b.Users() {
		c.shutOut(uid, b, gpus, ended)
	}
}

// shutOut notes that one of a booking's users has lost some of its GPUs.
func (c *Calendar) shutOut(uid api.UID, b Booking, gpus []GPU, ended time.Time) {
	if b.State != api.Active || b.Nested {
		return
	}
	c.Leftovers = slices.DeleteFunc(c.Leftovers, func(l Leftover) bool { return l.UID == uid && l.GPU.In(gpus) })
	for _, gpu := range gpus {
		c.Leftovers = append(c.Leftovers, Leftover{gpu, uid, b.ID, ended})
	}
}

// Current has only the bookings that have begun. Those are few, however long the queue.
func (c Calendar) Current() Calendar {
	current := Calendar{Leftovers: c.Leftovers}
	for i := range c.Bookings {
		if begun(c.Bookings[i].State) {
			current.Bookings = append(current.Bookings, c.Bookings[i])
		}
	}
	return current
}
