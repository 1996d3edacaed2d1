package slurm

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func task(variables string) taskEnv {
	return func(name string) string {
		for variable := range strings.FieldsSeq(variables) {
			if value, ok := strings.CutPrefix(variable, name+"="); ok {
				return value
			}
		}
		return ""
	}
}

func TestHasGPU(t *testing.T) {
	for variables, want := range map[string]bool{
		"CUDA_VISIBLE_DEVICES=0":               false,
		"SLURM_JOB_GPUS=0 SLURM_STEP_GPUS=0":   false,
		"SLURM_GPUS_ON_NODE=1":                 true,
		"SLURM_SHARDS_ON_NODE=1":               true,
		"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=10": true,
	} {
		if got := task(variables).hasGPU(); got != want {
			t.Errorf("%s: got %t", variables, got)
		}
	}
}

func TestByUUIDNamesEveryCardOrNone(t *testing.T) {
	reachable := []api.GPU{{UUID: "GPU-a"}, {UUID: "GPU-b"}, {}}
	for value, want := range map[string]string{
		"1,0": "GPU-b,GPU-a", "0,2": "", "3": "", "-1": "", "MIG-x": "", "": "",
	} {
		if got, ok := byUUID(value, reachable); got != want || ok != (want != "") {
			t.Errorf("%q: got %q, %t", value, got, ok)
		}
	}
}
