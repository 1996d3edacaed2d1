package gate

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

func TestFloorAllowsEveryDriverButTheGPUs(t *testing.T) {
	allows := func(driver string) bool {
		return slices.ContainsFunc(floor, func(glob string) bool {
			matches, _ := path.Match(strings.ReplaceAll(glob, "[!", "[^"), "char-"+strings.ReplaceAll(driver, "/", "_"))
			return matches
		})
	}
	const drivers = "mem /dev/vc/0 tty misc infiniband_verbs nvme nvme-generic ndctl dax dimmctl dma_heap " +
		"drm_dp_aux kfd vfio"
	for driver := range strings.FieldsSeq(drivers) {
		if !allows(driver) {
			t.Errorf("%s is closed", driver)
		}
	}
	const gpuDrivers = "drm nvidia nvidiactl nvidia-frontend nvidia-modeset nvidia-uvm nvidia-caps " +
		"nvidia-nvswitch nvidia-caps-imex-channels"
	for driver := range strings.FieldsSeq(gpuDrivers) {
		if allows(driver) {
			t.Errorf("%s is open", driver)
		}
	}
}

var inventory = gpu.Inventory{
	Cards: []gpu.Card{
		{GPU: api.GPU{Device: api.Device{Major: 195, Minor: 1}}, DRM: []api.Device{{Major: 226, Minor: 128}}},
		{GPU: api.GPU{Device: api.Device{Major: 195, Minor: 0}}},
	},
	Shared:   map[string]uint32{gpu.UVM: 234},
	OtherDRM: []api.Device{{Major: 226, Minor: 0}},
}

func TestGranting(t *testing.T) {
	for want, rule := range map[string]Rule{
		"/dev/char/226:0":                   Granting(inventory, nil, false),
		"/dev/char/226:0 /dev/char/195:255": Granting(inventory, nil, true),
		"/dev/char/226:0 /dev/char/195:1 /dev/char/226:128 /dev/char/195:255 " +
			"/dev/char/195:254 char-234": Granting(inventory, inventory.Cards[:1], false),
	} {
		if got := strings.Join(rule.allow[len(floor):], " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestLegacyChanges(t *testing.T) {
	confined := Granting(inventory, nil, false)
	for name, c := range map[string]struct {
		list, allow, deny string
		rule              Rule
	}{
		"a grant is taken back": {
			"c 1:* rwm,c 195:1 rwm,c 226:0 rwm,c 234:* rwm", "c 1:* rwm,c 226:0 rwm",
			"c 195:1 rwm,c 234:* rwm", confined,
		},
		"an exemption is taken back": {"c *:* rwm,b *:* rwm,c 1:* rwm", "b *:* rwm,c 1:* rwm", "c *:* rwm", confined},
		"an exemption is passed on":  {"c 1:* rwm,c *:* rwm", "c 1:* rwm,c *:* rwm", "", Unrestricted(inventory)},
		"a slice older than the floor": {
			"a *:* rwm", "c 226:0 rwm",
			"c 195:247 rwm,c 195:1 rwm,c 226:128 rwm,c 195:0 rwm,c 195:255 rwm,c 195:254 rwm,c 234:* rwm", confined,
		},
	} {
		allow, deny := legacyChanges(strings.Split(c.list, ","), c.rule)
		if strings.Join(allow, ",") != c.allow || strings.Join(deny, ",") != c.deny {
			t.Errorf("%s: allows %q and denies %q", name, allow, deny)
		}
	}
}

func TestSliceOwner(t *testing.T) {
	for name, want := range map[string]bool{
		"user-1000.slice": true, "user-0.slice": false, "user-.slice": false,
		"user-1000-x.slice": false, "user-010.slice": false,
	} {
		if _, ok := sliceOwner(name); ok != want {
			t.Errorf("%s: got %t", name, ok)
		}
	}
}
