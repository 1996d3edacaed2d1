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
	writeFile(t, "/usr/local/bin/nvidia-smi", `#!/bin/sh
case $1 in
*index*) gpucheck open | awk '{ print NR - 1 ", " $0 ", Stand-in GPU" }' ;;
*=uuid) gpucheck open ;;
esac
`)
	root(t).run(`cd /usr/local && chmod +x bin/nvidia-smi &&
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
	const check = "gpucheck"
	wantEqual(t, "checks passed", strings.Count(root(t).run(check), "pass "), 8)

	root(t).run("sed -i '1a echo GPU-of-another' /usr/local/bin/nvidia-smi")
	root(t).fails(1, check, "FAIL  the inventory", "FAIL  with 0 granted, nvidia-smi", "FAIL  with 1 granted, nvidia-smi", "pass  with 1 granted, CUDA")
}
