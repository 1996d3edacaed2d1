package main

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/cmd/sessiond/internal/hosts"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

func hostsScreen(answers ...hosts.Answer) string {
	var screen strings.Builder
	table := newHostsTable(&screen, hosts.List{"gpu01"}, false)
	for _, a := range answers {
		table.print(a)
	}
	return screen.String()
}

func TestHostsTableHasARowForEachModel(t *testing.T) {
	end := time.Now().Add(time.Hour)
	a100 := api.GPU{Model: "NVIDIA A100-SXM4-80GB", MemoryMiB: 81920}
	part := api.GPU{Model: "NVIDIA A100-SXM4-80GB", MemoryMiB: 9728, Part: api.Part{Profile: "1g.10gb"}}
	claimed := func(claims ...api.Claim) api.GPUStatus {
		return api.GPUStatus{GPU: a100, State: api.GPUClaimed, Claims: claims}
	}
	got := hostsScreen(
		hosts.Answer{Host: "gpu01", Status: &api.Status{Queue: make([]api.Booking, 2), GPUs: []api.GPUStatus{
			claimed(api.Claim{User: "bob", Until: end.Add(time.Hour)}), claimed(api.Claim{User: "alice", Until: end}),
			claimed(api.Claim{User: "bob", Until: end.Add(-time.Minute)}, api.Claim{User: "bob"}),
			{GPU: part, State: api.GPUFree}, {GPU: part, State: api.GPUMaintenance},
			{GPU: part, State: api.GPUHeld, Holders: []api.Holder{{User: "carol"}, {Standing: api.Service}}},
		}}},
		hosts.Answer{Host: "old", Status: &api.Status{Mode: "slurm", Problems: []string{"disk"}, GPUs: []api.GPUStatus{
			{GPU: api.GPU{Model: "Tesla T4"}, Load: api.Load{MemoryTotalMiB: new(15360)}, State: api.GPUStuck},
			claimed(api.Claim{User: "bob", NoTimeLimit: true}),
		}}},
		hosts.Answer{Host: "cpu", Status: &api.Status{}},
		hosts.Answer{Host: "dead", Error: "no route"},
	)
	want := fmt.Sprintf(`HOST   FREE     MODEL                  MEMORY QUEUE  BUSY UNTIL       USED BY
gpu01  0 of 3   A100-SXM4-80GB            80G     2  %-16s alice, bob
gpu01  1 of 3   A100-SXM4-80GB 1g.10gb    10G                         (maintenance), carol
old    0 of 1   Tesla T4                  15G Slurm  unknown          (stuck)
old    0 of 1   A100-SXM4-80GB            80G        no time limit    bob
old    problem: disk
cpu    has no GPU
dead   error: no route
`, when.Brief(end))
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestHostsTableEscapesAndBoundsWhatAHostSends(t *testing.T) {
	status := api.Status{}
	for i := range 300 {
		text := fmt.Sprint(i, strings.Repeat("\x1b[2J\n\u202e", 100))
		g := api.GPUStatus{
			GPU:   api.GPU{Model: text, MemoryMiB: i % 20, Part: api.Part{Profile: text}},
			State: []api.GPUState{api.GPUClaimed, api.GPUAssigned, api.GPUHeld, api.GPUState(text)}[i%4],
		}
		g.Claims, g.Services, g.Holders = []api.Claim{{User: text}}, []string{text}, []api.Holder{{User: text}}
		status.GPUs, status.Problems = append(status.GPUs, g), append(status.Problems, text)
	}
	got := hostsScreen(hosts.Answer{Host: "a", Status: &status}, hosts.Answer{Host: "b", Error: "\x1b[2J\n"})
	if strings.ContainsAny(got, "\x1b\u202e") || len(got) > 4000 || strings.Count(got, "\n") != 23 {
		t.Errorf("%d bytes: %q", len(got), got)
	}
}

func TestSlowHostHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		list, coming, start := hosts.List{"dead", "slow", "a", "b"}, make(chan hosts.Answer), time.Now()
		for i, delay := range []time.Duration{time.Minute, 5 * time.Second, time.Second, 0} {
			time.AfterFunc(delay, func() { coming <- hosts.Answer{Host: list[i]} })
		}
		var shown []string
		answers := collectAnswers(list, coming, func(a hosts.Answer) {
			shown = append(shown, fmt.Sprint(a.Host, " ", time.Since(start)))
		})
		if got := strings.Join(shown, ", "); got != "a 2s, b 2s, slow 5s, dead 1m0s" || answers[0].Host != "dead" {
			t.Errorf("shown: %s; returned: %v", got, answers)
		}
	})
}
