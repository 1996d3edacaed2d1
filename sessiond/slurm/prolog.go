package slurm

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// noDevices hides every GPU from CUDA. An unset variable shows them all.
const noDevices = "-1"

// VisibleDevices returns the CUDA_VISIBLE_DEVICES that the calling task should have, or false to
// leave it alone. It has no error, since a TaskProlog that fails ends the job.
func VisibleDevices(getenv func(string) string, uuids bool) (string, bool) {
	task := taskEnv(getenv)
	switch {
	case !task.hasGPU() || gpu.AllFiltered(): // variables can be inherited; the filter cannot
		return noDevices, true
	case !uuids || task.sharesGPU():
		return "", false
	}
	gpus := gpu.Find().GPUs()
	open := gpu.Reachable(gpus)
	return task.byUUID(slices.DeleteFunc(gpus, func(g api.GPU) bool { return !slices.Contains(open, g.Device) }))
}

// taskEnv looks up a task's variables.
type taskEnv func(name string) string

// hasGPU goes by the one variable that Slurm sets or clears for batch scripts and steps alike.
// SLURM_JOB_GPUS and SLURM_STEP_GPUS are each inherited by the other kind.
func (t taskEnv) hasGPU() bool { return t("SLURM_GPUS_ON_NODE") != "" || t.sharesGPU() }

func (t taskEnv) sharesGPU() bool {
	return t("SLURM_SHARDS_ON_NODE") != "" || t("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") != ""
}

// byUUID rewrites CUDA_VISIBLE_DEVICES, whose numbers count the GPUs that the task can reach.
// It returns false unless it can name every one.
func (t taskEnv) byUUID(reachable []api.GPU) (string, bool) {
	var uuids []string
	for item := range strings.SplitSeq(t("CUDA_VISIBLE_DEVICES"), ",") {
		i, err := strconv.Atoi(item)
		if err != nil || i < 0 || i >= len(reachable) || reachable[i].UUID == "" {
			return "", false
		}
		uuids = append(uuids, reachable[i].UUID)
	}
	return strings.Join(uuids, ","), true
}
