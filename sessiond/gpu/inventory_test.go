package gpu

import (
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const uuid = "GPU-0a1b2c3d-1111-2222-3333-444455556666"

// machine has minors out of bus order, an excluded card, a card whose UUID is not known yet, and a BMC.
func machine() fstest.MapFS {
	root := fstest.MapFS{}
	for path, text := range map[string]string{
		"proc/devices": "Character devices:\n  1 mem\n195 nvidia-frontend\n226 drm\n234 nvidia-uvm\n510 nvidia-caps\n" +
			"\nBlock devices:\n  8 sd\n",
		gpusDir + "/0000:3b:00.0/information": "Model: \t\t NVIDIA A100\nIRQ:   \t\t 9\nGPU UUID: \t " + uuid +
			"\nBus Location: \t 0000:3b:00.0\nDevice Minor: \t 2\nGPU Excluded:\t No\n",
		gpusDir + "/0000:5e:00.0/information": "Model: \t\t Unknown\nDevice Minor: \t 1\nGPU Excluded:\t Yes\n",
		gpusDir + "/0001:00:00.0/information": "Model: \t\t Tesla T4\n" +
			"GPU UUID: \t GPU-????????-????-????-????-????????????\nDevice Minor: \t 0\n",
	} {
		root[path] = &fstest.MapFile{Data: []byte(text)}
	}
	for path, number := range map[string]string{
		"0000:00:1c.0/0000:03:00.0/drm/card0":      "226:0\n",
		"0000:3a:00.0/0000:3b:00.0/drm/card1":      "226:1\n",
		"0000:3a:00.0/0000:3b:00.0/drm/renderD128": "226:128\n",
	} {
		root["sys/devices/"+path+"/dev"] = &fstest.MapFile{Data: []byte(number)}
		link := "sys/class/drm/" + path[strings.LastIndex(path, "/")+1:]
		root[link] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../devices/" + path)}
	}
	return root
}

func read(t *testing.T, root fs.FS) (Inventory, error) {
	t.Helper()
	survey, err := TakeSurvey(root)
	if err != nil {
		t.Fatal(err)
	}
	return survey.Inventory(root)
}

func TestInventory(t *testing.T) {
	want := Inventory{
		Cards: []Card{
			{
				GPU: api.GPU{
					Index: 0, UUID: uuid, Model: "NVIDIA A100", Bus: "0000:3b:00.0", Managed: true, Vendor: api.NVIDIA,
					Device: api.Device{Major: 195, Minor: 2},
				},
				DRM: []api.Device{{Major: 226, Minor: 1}, {Major: 226, Minor: 128}},
			},
			{GPU: api.GPU{
				Index: 1, Model: "Tesla T4", Bus: "0001:00:00.0", Managed: true, Vendor: api.NVIDIA,
				Device: api.Device{Major: 195},
			}},
		},
		Shared:   map[string]uint32{"nvidia-uvm": 234, "nvidia-caps": 510},
		OtherDRM: []api.Device{{Major: 226}},
		Withheld: []api.Device{{Major: 510}, {Major: 510, Minor: 1}, {Major: 510, Minor: 2}},
	}
	if got, err := read(t, machine()); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestCardWithoutAMinorIsAnErrorAndNotMinorZero(t *testing.T) {
	root := machine()
	root[gpusDir+"/0000:3b:00.0/information"].Data = []byte("Model: x\n")
	if _, err := read(t, root); err == nil || !strings.Contains(err.Error(), "no Device Minor") {
		t.Errorf("got %v", err)
	}
}

func TestUnmanageReadsEachToolsSpelling(t *testing.T) {
	inventory, _ := read(t, machine())
	for name, index := range map[string]int{
		uuid: 0, strings.ToUpper(uuid): 0,
		"3b:00.0": 0, "0000:3b:00.0": 0, "00000000:3B:00.0": 0, "00000001:00:00.0": 1,
	} {
		marked, unmatched := inventory.Unmanage([]string{name, "00:00.0"})
		cards := marked.Select(false)
		if CheckName(name) != nil || len(cards) != 1 || cards[0].Index != index ||
			!slices.Equal(unmatched, []string{"00:00.0"}) {
			t.Errorf("%s: got %+v, and %q unmatched", name, cards, unmatched)
		}
	}
	if len(inventory.Select(false)) > 0 {
		t.Error("Unmanage changed its receiver")
	}
}
