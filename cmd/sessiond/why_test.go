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
		for _, phrase := range []string{
			"carol has a booking, but it has not started yet", want, "no need to book again",
		} {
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

func TestWhyOnAMachineWithASplitCard(t *testing.T) {
	instance := api.GPU{Index: 2, UUID: "MIG-aa", Managed: true, Part: api.Part{Name: "gi1/ci0", CardUUID: "GPU-00"}}
	facts := why.Facts{
		Mode: policy.ModeBooking, GPUs: []api.GPU{{Index: 1, UUID: "GPU-11", Managed: true}, instance},
		Open: api.Indexes{2}, Subject: &why.Subject{},
	}
	for value, hides := range map[string]bool{"0": false, "MIG-aa": false, "GPU-00": false, "MIG-bb": true, "2": true} {
		facts.Subject.Env = map[string]string{"CUDA_VISIBLE_DEVICES": value}
		if e := why.Explain(facts); (len(e.Puzzles) > 0) != hides || e.Command != "" {
			t.Errorf("%s: got %+v", value, e)
		}
	}

	facts.Subject, facts.AboutUser, facts.Open = nil, true, api.Indexes{}
	facts.Bookings = []api.Booking{{ID: 7, State: api.Active, Missing: []string{"the card at 0000:3b:00.0"}}}
	var screen strings.Builder
	printExplanation(&screen, why.Explain(facts))
	if !strings.Contains(screen.String(), "Booking 7 is for the card at 0000:3b:00.0, which sessiond cannot find") {
		t.Errorf("got:\n%s", &screen)
	}
}
