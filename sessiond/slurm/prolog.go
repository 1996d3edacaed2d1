package slurm

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// noDevices hides every GPU from CUDA and from ROCm. An unset variable shows them all.
const noDevices = "-1"

// variables are those by which each vendor's runtime is told which GPUs to use. HIP obeys CUDA's too.
var variables = map[api.Vendor]string{api.NVIDIA: "CUDA_VISIBLE_DEVICES", api.AMD: "ROCR_VISIBLE_DEVICES"}

// TaskVariables returns what the calling task's environment should have, as NAME=value.
func TaskVariables(getenv func(string) string, uuids bool) (env []string) {
	for _, vendor := range []api.Vendor{api.NVIDIA, api.AMD} {
		if value, change := taskEnv(getenv).visible(vendor, uuids); change {
			env = append(env, variables[vendor]+"="+value)
		}
	}
	return env
}

// VisibleDevices returns the CUDA_VISIBLE_DEVICES that the calling task should have, or false to
// leave it alone. It has no error, since a TaskProlog that fails ends the job.
func VisibleDevices(getenv func(string) string, uuids bool) (string, bool) {
	return taskEnv(getenv).visible(api.NVIDIA, uuids)
}

func (t taskEnv) visible(vendor api.Vendor, uuids bool) (string, bool) {
	switch {
	case !t.hasGPU() || gpu.AllFiltered(): // variables can be inherited; the filter cannot
		return noDevices, true
	case !uuids || t.sharesGPU():
		return "", false
	}
	gpus := gpu.Vendors{vendor}.Find().GPUs()
	open := gpu.Reachable(gpus)
	gpus = slices.DeleteFunc(gpus, func(g api.GPU) bool { return !slices.Contains(open, g.Device) })
	if vendor == api.AMD { // ROCm counts them in the order in which the driver found them, and not by address
		slices.SortFunc(gpus, func(a, b api.GPU) int { return cmp.Compare(a.Device.Minor, b.Device.Minor) })
	}
	return byUUID(t(variables[vendor]), gpus)
}

// taskEnv looks up a task's variables.
type taskEnv func(name string) string

// hasGPU goes by the one variable that Slurm sets or clears for batch scripts and steps alike.
// SLURM_JOB_GPUS and SLURM_STEP_GPUS are each inherited by the other kind.
func (t taskEnv) hasGPU() bool { return t("SLURM_GPUS_ON_NODE") != "" || t.sharesGPU() }

func (t taskEnv) sharesGPU() bool {
	return t("SLURM_SHARDS_ON_NODE") != "" || t("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") != ""
}

// byUUID rewrites a variable's value, whose numbers count the GPUs that the task can reach.
// It returns false unless it can name every one.
func byUUID(value string, reachable []api.GPU) (string, bool) {
	var uuids []string
	for item := range strings.SplitSeq(value, ",") {
		i, err := strconv.Atoi(item)
		if err != nil || i < 0 || i >= len(reachable) || reachable[i].UUID == "" {
			return "", false
		}
		uuids = append(uuids, reachable[i].UUID)
	}
	return strings.Join(uuids, ","), true
}
