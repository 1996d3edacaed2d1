package main

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/why"
)

func TestWhySaysWhatABookingIsWaitingFor(t *testing.T) {
	inTheWay := []api.Holder{{GPU: 1, PID: 4810, User: "alice", Name: "python", Standing: api.Exempted}}
	for want, b := range map[string]api.Booking{
		"Booking 7 is waiting for GPU 1: alice's process 4810 (python) still has it open. " +
			"The process will not be killed: its user is exempt.": {State: api.Pending, WaitsFor: inTheWay},
		"Booking 7 is waiting until sessiond has checked": {State: api.Pending},
		"Booking 7 is number 2 in the queue.":             {State: api.Queued, Position: 2},
		"Booking 7 starts at":                             {State: api.Scheduled},
	} {
		b.ID = 7
		var screen strings.Builder
		printExplanation(&screen, why.Explain(why.Facts{
			Policy: policy.Policy{Enforce: true}, Mode: policy.ModeBooking, User: "carol", AboutUser: true,
			Open: api.Indexes{}, Bookings: []api.Booking{b},
		}))
		got := strings.Join(strings.Fields(screen.String()), " ")
		for _, phrase := range []string{"carol has a booking, but it has not started yet", want, "no need to book again"} {
			if !strings.Contains(got, phrase) {
				t.Errorf("want %q in:\n%s", phrase, &screen)
			}
		}
		calendar := booking.Calendar{Bookings: []booking.Booking{{ID: 7, State: b.State}}}
		if greeting := policy.DecideBooked(0, calendar); greeting.Outcome != api.Confined ||
			!strings.HasPrefix(greeting.Reason, "booking 7 ") {
			t.Errorf("%s: a login gets %+v", b.State, greeting)
		}
	}
}
