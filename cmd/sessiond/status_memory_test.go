package main

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestStatusAddsUpTheMemoryOfLikeProcesses(t *testing.T) {
	var out strings.Builder
	first := api.Holder{PID: 1, Name: "python", User: "ann", Standing: api.Owner, MemoryMiB: 40960}
	second := first
	second.PID, second.MemoryMiB = 2, 512
	printHolders(&out, []api.Holder{first, second}, false)
	if got := strings.TrimSpace(out.String()); got != "1 python (ann) and 1 more like it, 40.5G" {
		t.Errorf("got %q", got)
	}
}
