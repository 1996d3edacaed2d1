package booking

import (
	"cmp"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// waiters points to the queued bookings, in order.
func (c Calendar) waiters() (queue []*Booking) {
	for i := range c.Bookings {
		if b := &c.Bookings[i]; b.State == api.Queued {
			queue = append(queue, b)
		}
	}
	slices.SortFunc(queue, func(x, y *Booking) int { return cmp.Or(x.Turn-y.Turn, cmp.Compare(x.ID, y.ID)) })
	return queue
}

// Positions returns each waiter's place in the queue, from 1.
func (c Calendar) Positions() map[api.BookingID]int {
	queue := c.waiters()
	positions := make(map[api.BookingID]int, len(queue))
	for i, b := range queue {
		positions[b.ID] = i + 1
	}
	return positions
}

// openTurn is the first turn that a new request can join: it goes behind each user's first request, and behind all
// who were promised a start. A waiter's turn never changes, so only so many can ever go before it.
func openTurn(queue []*Booking, g Ground) (turn int) {
	seen := map[api.UID]bool{}
	for _, b := range queue {
		if g.FIFO || !b.Estimate || !seen[b.UID] {
			turn, seen[b.UID] = b.Turn, true
		}
	}
	return turn
}

// turnOf is the turn of a user's next request.
func (c Calendar) turnOf(uid api.UID, g Ground) int {
	queue := c.waiters()
	turn := openTurn(queue, g)
	for _, b := range queue {
		if b.UID == uid && !g.FIFO {
			turn = max(turn, b.Turn+1)
		}
	}
	return turn
}

// promiseStarts makes the starts firm that nothing can put back: neither a new request nor an open-ended run.
func (c Calendar) promiseStarts(g Ground) {
	for i := range c.Bookings {
		if b := &c.Bookings[i]; b.Rolling && !b.Estimate { // it has its GPUs, or was promised them
			return
		}
	}
	queue := c.waiters()
	open := openTurn(queue, g)
	for _, b := range queue {
		if b.Estimate = b.Estimate && b.Turn > open; b.Rolling {
			return
		}
	}
}
