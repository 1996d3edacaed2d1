package main

import (
	"errors"
	"slices"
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
	standard := options{timeout: 5 * time.Second}
	for word, want := range map[string]options{
		"debug":           {timeout: standard.timeout, debug: true},
		api.AskAccount:    {timeout: standard.timeout, askAccount: true},
		"timeout=1500ms":  {timeout: 1500 * time.Millisecond},
		"timeout=1.5s":    {timeout: 1500 * time.Millisecond},
		"timeout=2s500ms": {timeout: 2500 * time.Millisecond},
		"timeout=10":      {timeout: 10 * time.Second},
		"timeout=1m0s":    {timeout: api.MaxTimeout},
	} {
		if got, valid := parseOption(word); got != want || !valid {
			t.Errorf("%s: got %+v, %t", word, got, valid)
		}
	}
	for _, word := range []string{
		"timout=5s", "debugs", "timeout=", "timeout=0", "timeout=999ms", "timeout=61", "timeout=1h", "timeout=-5s",
		"timeout=s", "timeout=5x", "timeout=5s5", "timeout=5sec", "timeout=nan", "timeout=inf", "timeout=.",
	} {
		if got, valid := parseOption(word); got != standard || valid {
			t.Errorf("%s: got %+v, %t", word, got, valid)
		}
	}
}

func TestOnlyAWholeProbeProvesAnything(t *testing.T) {
	open, err := parseProbe("1195:247\n0195:1\n1195:2\n\n")
	if want := []api.Device{{Major: 195, Minor: 1}}; err != nil || !slices.Equal(open, want) {
		t.Errorf("got %v, %v", open, err)
	}
	for _, reply := range []string{"", "\n", "1195:247\n", "1195:247\n1195", "1195:2\n\n", "Permission denied"} {
		if open, err := parseProbe(reply); err == nil {
			t.Errorf("%q: got %v", reply, open)
		}
	}
}
