package engine

import (
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/notify"
)

// announceLayout tells a user, once for each change, that their booking's GPUs are no longer split as they were.
func (l *loop) announceLayout() {
	s, told := &l.state, map[api.BookingID][]booking.GPU{}
	if s.InventoryErr != nil {
		return
	}
	hasParts, bookings := slices.ContainsFunc(s.Inventory.Cards, gpu.Card.IsPart), s.InForce().Bookings
	for i := range bookings {
		b := &bookings[i]
		before := l.toldLayout[b.ID]
		if b.Maintenance || b.Nested || !hasParts && before == nil && !slices.ContainsFunc(b.GPUs, booking.GPU.IsPart) {
			continue
		}
		gone, split := s.Gone(b.GPUs), s.Split(b.GPUs)
		changed := slices.Concat(gone, split)
		if len(s.Missing(b.GPUs)) > len(gone) { // it cannot be told yet what has become of the others
			changed = before
		}
		if told[b.ID] = changed; !slices.Equal(changed, before) && (changed != nil || b.State != api.Queued) {
			l.Tell(notify.Layout(*b, gone, split))
		}
	}
	l.toldLayout = told
}
