package models

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestNamesMeanWhatPeopleMean(t *testing.T) {
	card := func(name string) api.Model { return Of(api.GPU{Vendor: api.NVIDIA, Model: name}) }
	part := func(vendor api.Vendor, name, profile string) api.Model {
		return Of(api.GPU{Vendor: vendor, Model: name, Part: api.Part{Name: "part", Profile: profile}})
	}
	all := []api.Model{
		0: card("NVIDIA A100-SXM4-40GB"), 1: card("NVIDIA A100 80GB PCIe"), 2: card("NVIDIA RTX A1000"),
		3: card("NVIDIA A10"), 4: card("NVIDIA GeForce RTX 3080"), 5: card("NVIDIA GeForce RTX 3080 Ti"),
		6: card("Tesla T4"), 7: card("NVIDIA L40S"), 8: card(""),
		9:  part(api.NVIDIA, "NVIDIA A100 80GB PCIe", "1g.10gb"),
		10: part(api.NVIDIA, "NVIDIA A100 80GB PCIe", "1g.10gb+me"),
		11: part(api.NVIDIA, "NVIDIA A100 80GB PCIe", "3g.40gb"),
		12: Of(api.GPU{Vendor: api.AMD, Model: "Instinct MI300X"}), 13: part(api.AMD, "Instinct MI300X", "CPX"),
	}
	for name, want := range map[api.Text]string{
		"a100": "0,1", "A100": "0,1", " a 100 ": "0,1", "A-100": "0,1", "a10": "3", "a1000": "2", "a1": "", "100": "",
		"a100-40gb": "0", "A100 80 GB": "1", "a100_80gb": "1", "NVIDIA A100\u2011SXM4\u201140GB": "0",
		"3080": "4", "rtx3080": "4", "3080ti": "5", "RTX 3080 Ti": "5", "rtx": "2,4,5", "t4": "6", "nvidia t4": "6",
		"l40": "", "l4": "", "l40s": "7", "1g.10gb": "9", "1G.10GB": "9", "1g.10gb+me": "10", "a100 3g.40gb": "11",
		"MIG 3g.40gb": "11", "h100 3g.40gb": "", "1g.5gb": "", "mig": "9,10,11", "amd": "12", "mi300x": "12",
		"mi300x cpx": "13", "t4,a10": "3,6", "t4,h100,": "6", "-": "", ",": "", "nvidia": "0,1,2,3,4,5,6,7,8",
	} {
		var got api.Indexes
		matching := Matching(all, api.Needs{Model: name})
		for i, model := range all {
			if slices.Contains(matching, model) {
				got = append(got, i)
			}
		}
		if got.String() != want {
			t.Errorf("%q: got %s, want %s", name, got, want)
		}
	}
}

func TestMemoryIsWhatTheGPUIsSoldAs(t *testing.T) {
	for _, c := range []struct {
		name, profile  string
		reported, sold int
	}{
		{"H100", "", 81559, 80}, {"H100 NVL", "", 95830, 94}, {"H200", "", 143771, 141}, {"A100", "", 40960, 40},
		{"A100", "", 81920, 80}, {"RTX 4090", "", 24564, 24}, {"A10", "", 23028, 24}, {"L40S", "", 46068, 48},
		{"T4", "", 15360, 16}, {"T4", "", 15109, 16}, {"RTX 2080 Ti", "", 11264, 11}, {"RTX 3080", "", 10240, 10},
		{"MI300X", "", 196592, 192}, {"A100", "1g.10gb", 9728, 10}, {"H200", "1g.18gb", 16384, 18},
		{"A100", "1c.3g.40gb", 0, 40}, {"unknown", "", 0, 0},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			all := []api.Model{Of(api.GPU{Model: c.name, MemoryMiB: c.reported, Part: api.Part{Profile: c.profile}})}
			sold := api.MiB(c.sold) * api.GiB
			if len(Matching(all, api.Needs{Memory: sold})) != 1 ||
				len(Matching(all, api.Needs{Memory: sold + 1})) != 0 {
				t.Errorf("got %s", all[0])
			}
		})
	}
}
