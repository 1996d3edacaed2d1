package gpu

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/amdgpu"
)

// amdSurvey has cards "a", "b" and "c" with render nodes 128, 136 and 137, two extra nodes, and an integrated GPU.
func amdSurvey() Survey {
	s := Survey{DRM: map[api.Device]string{}}
	node := func(minor uint32) amdgpu.Node {
		s.DRM[api.Device{Major: DRMMajor, Minor: minor}] = ""
		return amdgpu.RenderNode(api.Device{Major: DRMMajor, Minor: minor})
	}
	card := func(bus string, minor uint32) amdgpu.GPU {
		return amdgpu.GPU{Bus: bus, Render: node(minor), Primary: node(minor - 128)}
	}
	s.amd = amdgpu.Survey{
		GPUs: []amdgpu.GPU{card("a", 128), card("b", 136), card("c", 137)}, Integrated: []amdgpu.GPU{card("i", 138)},
		Extra: []amdgpu.Node{node(129), node(130)}, Generation: "7",
	}
	return s
}

func TestAMDNodesAreGrantedWithheldOrOpenToAll(t *testing.T) {
	s := amdSurvey()
	halves := amdgpu.Description{Mode: "DPX", Partitions: []amdgpu.Partition{
		{Render: s.amd.GPUs[0].Render}, {Number: 1, Render: s.amd.Extra[0]},
	}}
	for name, c := range map[string]struct {
		generation string // of the answer about "a"
		err        error
		want       string
	}{
		"partitioned": {"7", nil, "[0 a/xcp0 [226:128] 1 a/xcp1 [226:129] 2 b [226:136 226:8] 3 c [226:137 226:9]] " +
			"[226:130 226:0] false"},
		"an answer from before a change": {"6", nil, "[1 b [226:136 226:8] 2 c [226:137 226:9]] " +
			"[226:129 226:130 226:128 226:0] true"},
		"no answer": {"7", errors.New("reset"), "[1 b [226:136 226:8] 2 c [226:137 226:9]] " +
			"[226:129 226:130 226:128 226:0] true"},
	} {
		inventory, err := s.Gather(func(bus string) (Information, error) {
			if bus == "a" {
				return Information{amd: &amdInformation{halves, c.generation}}, c.err
			}
			return Information{amd: &amdInformation{generation: "7"}}, nil
		})
		var cards []string
		for _, card := range inventory.Cards {
			cards = append(cards, fmt.Sprintf("%d %s %v", card.Index, card.Address(), card.Nodes()))
		}
		if got := fmt.Sprint(cards, inventory.Withheld, err != nil); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
		if got := fmt.Sprint(inventory.OtherDRM); got != "[226:10 226:138]" {
			t.Errorf("%s: open to all are %s", name, got)
		}
	}
}

func TestAMDCardsWithOneSerialNumberGoByAddress(t *testing.T) {
	const own, repeated = "GPU-00000000000000aa", "GPU-00000000000000bb"
	inventory, err := amdSurvey().Gather(func(bus string) (Information, error) {
		uuid := map[string]string{"a": own, "b": repeated, "c": repeated}[bus]
		return Information{UUID: uuid, amd: &amdInformation{generation: "7"}}, nil
	})
	var uuids []string
	for _, card := range inventory.Cards {
		uuids = append(uuids, card.UUID)
	}
	if err := errors.Join(err, CheckName(own)); err != nil || !slices.Equal(uuids, []string{own, "", ""}) {
		t.Errorf("got %q, %v", uuids, err)
	}
}
