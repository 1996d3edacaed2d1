package e2e

import (
	_ "embed"
	"strings"
	"testing"
)

//go:embed testdata/libcuda.c
var standInCUDA string

// This tests the check, so that a failure on a real GPU points at the product. It says nothing of NVIDIA's driver.
func TestGPUCheckPassesStandInsAndFailsOnesThatLie(t *testing.T) {
	inGuest(t)
	if platform.CgroupV1 {
		t.Skip("gpu-check needs cgroup v2")
	}
	installTool(t, "gpucheck")
	writeFile(t, "/root/nvidia/libcuda.c", standInCUDA)
	writeFile(t, "/root/nvidia/nvidia-smi", `#!/bin/sh
case $1 in
*index*) gpucheck open | awk '{ print NR - 1 ", " $0 ", Stand-in GPU" }' ;;
*) gpucheck open ;;
esac
`)
	root(t).run("cd /root/nvidia && chmod +x nvidia-smi && gcc -shared -fPIC -o libcuda.so.1 libcuda.c")
	const check = "PATH=/root/nvidia:$PATH LD_LIBRARY_PATH=/root/nvidia gpucheck"
	wantEqual(t, "checks passed", strings.Count(root(t).run(check), "pass "), 8)

	root(t).run("sed -i '1a echo GPU-of-another' /root/nvidia/nvidia-smi")
	root(t).fails(1, check, "FAIL  the inventory", "FAIL  with 0 granted, nvidia-smi", "FAIL  with 1 granted, nvidia-smi", "pass  with 1 granted, CUDA")
}
