package main

import (
	"strings"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestStatusCutsNoNameAndExplainsAMissingEnd(t *testing.T) {
	later := time.Date(2099, 1, 5, 14, 0, 0, 0, time.Local)
	var gpus []api.GPUStatus
	for i, claim := range []api.Claim{
		{User: "ann", Booking: 1, Until: later},
		{User: "bartholomew.featherstone", Booking: 1234, Until: later},
		{User: "ann", Job: 7, NoTimeLimit: true},
		{User: "ann", Job: 8},
	} {
		g := api.GPU{Index: i, Model: "NVIDIA RTX PRO 6000 Blackwell Workstation Edition"}
		gpus = append(gpus, api.GPUStatus{GPU: g, State: api.GPUClaimed, Claims: []api.Claim{claim}})
	}
	var screen strings.Builder
	printGPUs(&screen, gpus, false)
	const want = `
GPU MODEL                    MEMORY LOAD  WHOSE                 UNTIL
0   RTX PRO 6000 Blackwell Wo...  -    -  ann, booking 1        2099-01-05 14:00
1   RTX PRO 6000 Blackwell Wo...  -    -  bartholomew.featherstone, booking 1234
                                                                2099-01-05 14:00
2   RTX PRO 6000 Blackwell Wo...  -    -  ann, job 7            no time limit
3   RTX PRO 6000 Blackwell Wo...  -    -  ann, job 8            unknown
note: a job's end is "unknown" when squeue gives no answer for it in time
`
	if got := "\n" + screen.String(); got != want {
		t.Errorf("got%swant%s", got, want)
	}
}

func TestStatusListsMIGInstancesUnderTheirCardWithTheWholeProfile(t *testing.T) {
	used, total := 20480, 40192
	var gpus []api.GPUStatus
	for i, profile := range []string{"1c.3g.40gb", "1g.10gb+me"} {
		part := api.Part{Name: profile, Number: i, Profile: profile}
		gpus = append(gpus, api.GPUStatus{
			GPU:   api.GPU{Index: i + 1, Model: "NVIDIA A100-SXM4-80GB", Vendor: api.NVIDIA, Part: part},
			State: api.GPUFree, Load: api.Load{MemoryUsedMiB: &used, MemoryTotalMiB: &total},
		})
	}
	var screen strings.Builder
	printGPUs(&screen, gpus, false)
	const want = `
GPU MODEL                    MEMORY LOAD  WHOSE                 UNTIL
    Card 0 (A100-SXM4-80GB) is split into:
1    0:0 MIG 1c.3g.40gb    20.0/39G    -  free
2    0:1 MIG 1g.10gb+me    20.0/39G    -  free
`
	if got := "\n" + screen.String(); got != want {
		t.Errorf("got%swant%s", got, want)
	}
}
