package gpu

import (
	"slices"
	"testing"
)

// Whatever the driver's files say, no device that a grant opens may lead to a GPU that was not granted.
func FuzzDriversFiles(f *testing.F) {
	const (
		information = gpusDir + "/0000:3b:00.0/information"
		number      = "sys/devices/0000:3a:00.0/0000:3b:00.0/drm/card1/dev"
	)
	seed := machine()
	f.Add(seed["proc/devices"].Data, seed[information].Data, seed[number].Data, "00000000:3B:00.0, 10, 81920, [N/A]\n")
	f.Add([]byte("195 nvidia\n195 nvidiactl\n"), []byte("Device Minor:\t247\r\nBlacklisted: No"), []byte("226:"),
		"No devices were found")
	f.Add([]byte{}, []byte("Device Minor: 0"), []byte("195:255"), "")
	f.Add([]byte{}, []byte("Device Minor: 255"), []byte("226:0"), "")
	f.Fuzz(func(t *testing.T, devices, info, drm []byte, smi string) {
		root := machine()
		root["proc/devices"].Data, root[information].Data, root[number].Data = devices, info, drm
		parseLoads(smi)
		inventory, _ := read(t, root)
		seen := append(slices.Clone(inventory.OtherDRM), Control, Modeset)
		for _, node := range inventory.Nodes() {
			if slices.Contains(seen, node) {
				t.Errorf("%s is listed twice in %+v", node, inventory)
			}
			seen = append(seen, node)
		}
		for name, shared := range inventory.Shared {
			if shared == major {
				t.Errorf("all of major %d is opened as %s", shared, name)
			}
		}
		for _, card := range inventory.Cards {
			picked, err := inventory.Pick([]string{card.Bus})
			if err != nil || len(picked) != 1 || picked[0].Device != card.Device || card.UUID != "" &&
				CheckName(card.UUID) != nil {
				t.Errorf("%+v is picked as %+v, %v", card, picked, err)
			}
		}
	})
}
