package jobs

import (
	"fmt"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

func TestJobsGPUsAreAskedForAgainWhenTheInventoryChanges(t *testing.T) {
	var r Registry
	var s state.State
	asked := 0
	want := func(want string) {
		t.Helper()
		claims, _ := r.claimsOf(slurm.Jobs{{Job: api.Job{ID: 7}}}, &s, func(slurm.Job) api.Indexes {
			asked++
			return state.IndexesOf(s.Inventory.Cards)
		})
		if got := fmt.Sprint(claims[0].GPUs.Phrase(), ", asked ", asked); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	want("no GPU, asked 1")
	s.Inventory.Cards = []gpu.Card{{}}
	want("GPU 0, asked 2")
	want("GPU 0, asked 2")
}
