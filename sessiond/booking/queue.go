package booking

import (
	"slices"
	"time"
)

const (
	// The first waiters choose strictly in turn: after each move, the first of all chooses again. That takes
	// too long for thousands, so those behind them move up in the order of their planned starts.
	strictWaiters = 64
	// A sweep rarely leaves room that a third would use. What is left is used at the next change.
	maxSweeps = 2
)

// planQueue brings waiters forward. Unless shaken, it does so only if the place of one has passed.
// Those who were promised a start go first, and never lose their places. The others are then placed anew, in turn.
func (c Calendar) planQueue(g Ground, shaken bool) {
	queue := c.waiters()
	if queue == nil || !shaken && !slices.ContainsFunc(queue, func(b *Booking) bool { return b.lapsed(g) }) {
		return
	}
	estimates := unplace(queue)
	t := c.timeline(g)
	t.moveAllUp(slices.DeleteFunc(queue, func(b *Booking) bool { return b.Estimate }))
	t.place(estimates)
}

// placeEstimates gives new places, in turn, to those of the waiters who were promised no start.
func (c Calendar) placeEstimates(g Ground, waiters []*Booking) {
	if estimates := unplace(waiters); estimates != nil {
		c.timeline(g).place(estimates)
	}
}

func unplace(waiters []*Booking) (estimates []*Booking) {
	for _, b := range waiters {
		if b.Estimate {
			b.End, b.GPUs, estimates = b.Start, nil, append(estimates, b)
		}
	}
	return estimates
}

func (t *timeline) place(waiters []*Booking) {
	for _, b := range waiters {
		start, end, gpus := t.firstRoom(b)
		t.move(b, start, end, gpus)
	}
}

func (t *timeline) moveAllUp(queue []*Booking) {
	head := queue[:min(len(queue), strictWaiters)]
	t.moveUpInTurn(head)
	if len(queue) == len(head) {
		return
	}
	for _, b := range queue[len(head):] {
		if b.lapsed(t.ground) {
			t.moveUp(b)
		}
	}
	byStart := slices.Clone(queue)
	for sweep, moved := 0, true; moved && sweep < maxSweeps; sweep++ {
		slices.SortStableFunc(byStart, func(x, y *Booking) int { return x.Start.Compare(y.Start) })
		moved = false
		for _, b := range byStart {
			moved = t.moveUp(b) || moved
		}
		t.moveUpInTurn(head)
	}
}

func (t *timeline) moveUpInTurn(waiters []*Booking) {
	for slices.ContainsFunc(waiters, t.moveUp) { // it stops at the first that moves
	}
}

// lapsed reports whether a waiter's place has passed, as it can while the daemon is down.
func (b *Booking) lapsed(g Ground) bool { return b.GPUs != nil && !b.End.After(g.Now) }

// moveUp brings a waiter forward, and reports whether it could.
// A waiter keeps its place until it has a better one, so none is ever put back.
func (t *timeline) moveUp(b *Booking) bool {
	if b.lapsed(t.ground) {
		start, end, gpus := t.firstRoom(b)
		t.move(b, start, end, gpus)
		return true
	}
	start, gpus := t.earliest(b, time.Second, b.Start)     // without a place, that is its fixed end
	if gpus == nil || t.followsOpenEnded(b, start, gpus) { // such a place may slip past the promised one
		return false
	}
	t.move(b, start, b.Want.endFrom(start), gpus)
	return true
}
