package slurm

import (
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

func TestAutoDetectFindsOneVendorsGPUs(t *testing.T) {
	amd := func(minor uint32, model string) gpu.Card {
		render := api.Device{Major: gpu.DRMMajor, Minor: minor}
		return gpu.Card{GPU: api.GPU{Vendor: api.AMD, Managed: true, Model: model, Device: render}}
	}
	only := gpu.Inventory{Cards: []gpu.Card{amd(129, "AMD Instinct MI210"), amd(130, "AMD Instinct MI210")}}
	desktop, both := only, cards(a100)
	desktop.Integrated, both.Cards = []gpu.Card{amd(128, "")}, append(both.Cards, only.Cards...)
	for name, c := range map[string]struct {
		inventory           gpu.Inventory
		gres, conf, problem string
	}{
		"rsmi":                     {only, "gpu:2", "AutoDetect=rsmi", ""},
		"files":                    {only, "gpu:2", "Name=gpu File=/dev/dri/renderD[129-130]", ""},
		"a file is left out":       {only, "gpu:1", "Name=gpu File=/dev/dri/renderD129", "list /dev/dri/renderD130"},
		"nvml":                     {only, "gpu:2", "AutoDetect=nvml", "does not list /dev/dri/renderD129"},
		"integrated is counted":    {desktop, "gpu:2", "AutoDetect=rsmi", "only 2 of its 3 GPUs"},
		"a type passes it by":      {desktop, "gpu:mi210:2", "AutoDetect=rsmi", ""},
		"ROCm's name as the type":  {desktop, "gpu:aldebaran:2", "AutoDetect=rsmi", ""},
		"rsmi beside NVIDIA's GPU": {both, "gpu:3", "AutoDetect=rsmi", "does not list /dev/nvidia0"},
		"nvml beside AMD's GPUs":   {both, "gpu:3", "AutoDetect=nvml", "does not list /dev/dri/renderD129"},
	} {
		node, _ := files{"slurm.conf": withGres(c.gres), "gres.conf": c.conf}.load(t)
		wantProblem(t, name, node.CheckGRES(c.inventory), c.problem)
	}
}
