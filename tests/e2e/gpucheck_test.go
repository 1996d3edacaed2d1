package e2e

import (
	_ "embed"
	"strings"
	"testing"
)

//go:embed testdata/libcuda.c
var standInCUDA string

// installStandInCUDA gives the guest a libcuda and an nvidia-smi that see the stand-in GPUs that they can open.
func installStandInCUDA(t *testing.T) {
	t.Helper()
	writeFile(t, "/root/libcuda.c", standInCUDA)
	installStandInSMI(t)
	root(t).run(`cd /usr/local &&
		gcc -shared -fPIC -Wl,-soname,libcuda.so.1 -o lib/libcuda.so.1 /root/libcuda.c && ldconfig`)
}

// This tests the check, so that a failure on a real GPU points at the product. It says nothing of NVIDIA's driver.
func TestGPUCheckPassesStandInsAndFailsOnesThatLie(t *testing.T) {
	inGuest(t)
	if platform.CgroupV1 {
		t.Skip("gpu-check needs cgroup v2")
	}
	installTool(t, "gpucheck")
	installStandInCUDA(t)
	wantEqual(t, "checks passed", strings.Count(root(t).run("gpucheck"), "pass "), 9)
	makeInstances(t)
	wantText(t, root(t).run("gpucheck"), "pass  with a card granted, CUDA", "pass  with a MIG instance granted, CUDA",
		"a process that uses one GPU of 6 holds GPU 4")

	root(t).run("sed -i '1a echo \"GPU 9: Other (UUID: GPU-of-another)\"' /usr/local/bin/nvidia-smi")
	root(t).fails(1, "gpucheck", "FAIL  the inventory", "FAIL  with nothing granted, nvidia-smi",
		"FAIL  with a MIG instance granted, nvidia-smi", "pass  with a card granted, CUDA")
}
