package slurm

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

const a100, display = "NVIDIA A100-SXM4-40GB", "NVIDIA T400"

// cards has these models, in the order of their minors. Display cards are unmanaged.
func cards(models ...string) (inventory gpu.Inventory) {
	for minor, model := range models {
		device := api.Device{Major: 195, Minor: uint32(minor)}
		card := gpu.Card{GPU: api.GPU{Device: device, Model: model, Managed: model != display}}
		inventory.Cards = append(inventory.Cards, card)
	}
	return inventory
}

func wantProblem(t *testing.T, name string, err error, problem string) {
	t.Helper()
	if (err == nil) != (problem == "") || err != nil && !strings.Contains(err.Error(), problem) {
		t.Errorf("%s: got %v, want %q", name, err, problem)
	}
}

func withGres(gres string) string { return "GresTypes=gpu\nNodeName=host[1-2] Gres=" + gres }

func TestCheckGRES(t *testing.T) {
	const both = "Name=gpu File=/dev/nvidia[0-1]"
	two := withGres("gpu:2")
	for name, c := range map[string]struct{ slurm, gres, problem string }{
		"a range of files": {two, both, ""},
		"typed lines, with defaults": {
			"GresTypes=mps,gpu\nNodeName=DEFAULT Gres=gpu:a:1(S:0,1),gpu:b,mps:9\nNodeName=host2",
			"Name=gpu Type=a File=/dev/nvidia0\nname=GPU type=b file=/dev/nvidia1", "",
		},
		"MultipleFiles": {
			two, "Name=gpu MultipleFiles=/dev/nvidia0,/dev/dri/card0\n" +
				"Name=gpu MultipleFiles=/dev/nvidia1,/dev/dri/card1", "",
		},
		"AutoDetect":          {withGres("gpu:3"), "AutoDetect=nvml", ""},
		"AutoDetect, too few": {withGres("gpu:1"), "AutoDetect=nvml", "only 1 of its 3 GPUs"},
		"AutoDetect off here": {two, "AutoDetect=nvml\nNodeName=host2 AutoDetect=off", "does not list"},
		"AutoDetect, narrowed by a file": {
			withGres("gpu:1"), "AutoDetect=nvml\nName=gpu File=/dev/nvidia0", "does not list /dev/nvidia1",
		},
		"a file is missing":             {two, "Name=gpu File=/dev/nvidia[0,2]", "does not list /dev/nvidia1"},
		"another node's line":           {two, "NodeName=host1 " + both, "does not list /dev/nvidia0"},
		"mps alone":                     {two, "Name=mps Count=2 File=/dev/nvidia[0-1]", "does not list"},
		"a count without files":         {two, "Name=gpu Count=2", "does not list"},
		"more files than the count":     {withGres("gpu:1"), both, "only 1 of its 2 GPUs"},
		"only an unmanaged card is cut": {two, "Name=gpu File=/dev/nvidia[0-2]", ""},
		"a type that gres.conf lacks":   {withGres("gpu:a100:2"), both, "leaves out /dev/nvidia0"},
		"no GresTypes":                  {"NodeName=host2 Gres=gpu:2", both, "GresTypes=gpu"},
	} {
		node, err := files{"slurm.conf": c.slurm, "gres.conf": c.gres}.load(t)
		if err != nil {
			t.Fatal(err)
		}
		wantProblem(t, name, node.CheckGRES(cards(a100, a100, display)), c.problem)
		wantProblem(t, name+", on a node without GPUs", node.CheckGRES(gpu.Inventory{}), "")
	}
}

// cutInThree has two A100s. The first is split into two 1g.5gb instances and a 3g.20gb.
func cutInThree() gpu.Inventory {
	inventory := cards(a100, a100)
	card := inventory.Cards[0]
	inventory.Cards, inventory.Split = inventory.Cards[1:], []api.GPU{card.GPU}
	for i, profile := range []string{"1g.5gb", "1g.5gb", "3g.20gb"} {
		gi := api.Device{Major: 240, Minor: uint32(12 + 9*i)}
		instance := gpu.Card{GPU: card.GPU, Via: []api.Device{card.Device}, Own: []api.Device{gi}}
		instance.Device = api.Device{Major: gi.Major, Minor: gi.Minor + 1}
		instance.Part = api.Part{Name: fmt.Sprintf("gi%d/ci0", i+1), Profile: profile, CardDevice: card.Device}
		inventory.Cards = append(inventory.Cards, instance)
	}
	return inventory
}

func TestAutoDetectIsJudgedCardByCard(t *testing.T) {
	for name, c := range map[string]struct {
		inventory     gpu.Inventory
		gres, problem string
	}{
		"the display card is last":          {cards(a100, a100, display), "gpu:2", ""},
		"the display card is first":         {cards(display, a100, a100), "gpu:2", "only 2 of its 3 GPUs"},
		"a type passes the display card by": {cards(display, a100, a100), "gpu:a100:2", ""},
		"a type of no card":                 {cards(a100, a100), "gpu:h100:2", "leaves out /dev/nvidia0"},
		"instances, and the whole card":     {cutInThree(), "gpu:a100:1,gpu:1g.5gb:2,gpu:3g.20gb:1", ""},
		"instances by their full names":     {cutInThree(), "gpu:a100:2,gpu:nvidia_a100-sxm4-40gb_1g.5gb:2", ""},
		"instances alone":                   {cutInThree(), "gpu:1g.5gb:2,gpu:3g.20gb:1", "leaves out /dev/nvidia1"},
		"instances without a type":          {cutInThree(), "gpu:3", "only 3 of its 4 GPUs"},
		"a profile is left out":             {cutInThree(), "gpu:1g.5gb:3", "leaves out /dev/nvidia1"},
		"instances that do not exist":       {cards(a100, a100), "gpu:1g.5gb:7", "leaves out /dev/nvidia0"},
	} {
		node, _ := files{"slurm.conf": withGres(c.gres), "gres.conf": "AutoDetect=nvml"}.load(t)
		wantProblem(t, name, node.CheckGRES(c.inventory), c.problem)
	}
}

func TestEachMIGInstanceMustBeInGRES(t *testing.T) {
	const (
		line     = "\nName=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap"
		firstTwo = "Name=gpu File=/dev/nvidia1" + line + "[12-13]" + line + "[21-22]"
		unlisted = "does not list MIG instance "
	)
	for name, c := range map[string]struct{ count, gres, problem string }{
		"all are listed":         {"gpu:4", firstTwo + line + "[30-31]", ""},
		"one is left out":        {"gpu:3", firstTwo, unlisted + "3g.20gb gi3/ci0 of /dev/nvidia0"},
		"one lacks its GI":       {"gpu:4", firstTwo + line + "31", unlisted + "3g.20gb"},
		"one is not counted":     {"gpu:3", firstTwo + line + "[30-31]", "only 3 of its 4 GPUs"},
		"only their card":        {"gpu:2", "Name=gpu File=/dev/nvidia[0-1]", unlisted + "1g.5gb gi1/ci0"},
		"detection without NVML": {"gpu:2", "AutoDetect=nvidia", unlisted + "1g.5gb gi1/ci0"},
	} {
		node, _ := files{"slurm.conf": withGres(c.count), "gres.conf": c.gres}.load(t)
		wantProblem(t, name, node.CheckGRES(cutInThree()), c.problem)
	}
}

func TestSlurmdsArgumentsDecideWhichNodeItIs(t *testing.T) {
	site := files{
		"slurm.conf": "GresTypes=gpu\nNodeName=host2 Gres=gpu:2\nNodeName=small Gres=gpu:1\n" +
			"NodeName=DEFAULT State=FUTURE\n" +
			"NodeName=f[1-2] Gres=gpu:2 Features=big\nNodeName=f3 Gres=gpu:1 Features=a,tiny",
		"gres.conf": "Name=gpu File=/dev/nvidia[0-1]",
	}
	for args, problem := range map[string]string{
		"-D":                       "",
		"-N small":                 "gives node small only 1 of its 2",
		"-Z --conf Gres=gpu:2":     "",
		"-Z --conf gres=gpu:1":     "slurmd --conf gives node host2 only 1 of its 2",
		"-Z":                       "only 0 of its 2",
		"-Z -Nx --conf=Gres=gpu:2": "",
		"-Fbig":                    "",
		"-Ftiny":                   "gives node f3 only 1",
		"-F":                       ErrCannotTell.Error(),
		"-Fother":                  ErrCannotTell.Error(),
	} {
		node, _ := site.load(t, strings.Fields(args)...)
		wantProblem(t, args, node.CheckGRES(cards(a100, a100)), problem)
	}
}

func TestAdviceForTooFewGPUsKeepsOtherGRES(t *testing.T) {
	site := files{"slurm.conf": withGres("mps:200,gpu:1(S:0,1)"), "gres.conf": "Name=gpu File=/dev/nvidia[0-1]"}
	node, _ := site.load(t)
	flaw, _ := errors.AsType[*GRESError](node.CheckGRES(cards(a100, a100)))
	if flaw.Fix != "set Gres=gpu:2,mps:200 for it" {
		t.Errorf("got %q", flaw.Fix)
	}
}
