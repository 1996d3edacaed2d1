package main

import (
	"errors"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestOnlyAProvenPlacementStands(t *testing.T) {
	gpu, noProbe := []api.Device{{Major: 195}}, errors.New("no probe nodes")
	for _, c := range []struct {
		placed   api.Outcome
		open     []api.Device
		probeErr error
		want     api.Outcome
	}{
		{api.Confined, nil, nil, api.Confined},
		{api.Confined, gpu, nil, api.Refused},
		{api.Confined, nil, noProbe, api.Refused},
		{api.Adopted, gpu, nil, api.Adopted},
		{api.Adopted, nil, noProbe, api.Refused},
		{api.Exempt, gpu, noProbe, api.Exempt},
		{api.Refused, nil, nil, api.Refused},
		{"from a newer daemon", gpu, nil, api.Refused},
	} {
		if got := proven(api.Placement{Outcome: c.placed}, c.open, c.probeErr); got.Outcome != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestBookedLoginMayOpenItsGrantAndNoMore(t *testing.T) {
	mine, other := api.Device{Major: 195}, api.Device{Major: 195, Minor: 1}
	booked := api.Placement{Outcome: api.Booked, Granted: []api.Device{mine}}
	if got := proven(booked, []api.Device{mine}, nil); got.Outcome != api.Booked {
		t.Errorf("its own: got %+v", got)
	}
	if got := proven(booked, []api.Device{mine, other}, nil); got.Outcome != api.Refused {
		t.Errorf("one more: got %+v", got)
	}
}

func TestOptions(t *testing.T) {
	for arg, c := range map[string]struct {
		want       options
		complaints int
	}{
		"debug":          {options{timeout: defaultTimeout, debug: true}, 0},
		"timeout=1500ms": {options{timeout: 1500 * time.Millisecond}, 0},
		"ask_account":    {options{timeout: defaultTimeout, askAccount: true}, 0},
		"timeout=10":     {options{timeout: 10 * time.Second}, 0},
		"timeout=0":      {options{timeout: defaultTimeout}, 1},
		"timeout=1h":     {options{timeout: defaultTimeout}, 1},
		"timout=5s":      {options{timeout: defaultTimeout}, 1},
	} {
		if got, complaints := parseOptions([]string{arg}); got != c.want || len(complaints) != c.complaints {
			t.Errorf("%s: got %+v, %q", arg, got, complaints)
		}
	}
}
