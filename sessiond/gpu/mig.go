package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// A MIG instance is a compute instance (CI) inside a GPU instance (GI). It takes three nodes to use one: its card's,
// and a "capability" node for each of the two. The card's node alone gives no access to an instance.
const (
	capsDriver = "nvidia-caps"
	capsDir    = "proc/driver/nvidia/capabilities"
	capsNodes  = "/dev/nvidia-caps"
	// The driver's first capabilities are NVLink's fabric-mgmt, mig/config and mig/monitor. The last two reach into
	// every instance.
	adminCaps = 3
)

// gpuInstance is a GI as /proc shows it.
type gpuInstance struct {
	capability
	computes []capability
}

// capability is a GI's or a CI's directory.
type capability struct {
	id    int
	minor uint32
	file  string
	made  int64 // the time of its file, since one that is destroyed and made again gets the same id and minor
}

// surveyMIG returns the GIs of each card that has any, by the card's minor.
func surveyMIG(root fs.FS) map[uint32][]gpuInstance {
	layout := map[uint32][]gpuInstance{}
	dirs, _ := fs.Glob(root, capsDir+"/gpu*/mig/gi*") // fails only for a bad pattern
	for _, dir := range dirs {
		var card uint32
		if _, err := fmt.Sscanf(dir, capsDir+"/gpu%d/", &card); err != nil {
			continue
		}
		// What cannot be read is being made or destroyed. It stays closed, and its card is split all the same.
		var gi gpuInstance
		var err error
		if gi.capability, err = readCapability(root, dir); err == nil {
			inside, _ := fs.Glob(root, dir+"/ci*")
			for _, dir := range inside {
				if ci, err := readCapability(root, dir); err == nil {
					gi.computes = append(gi.computes, ci)
				}
			}
		}
		layout[card] = append(layout[card], gi)
		slices.SortFunc(layout[card], func(a, b gpuInstance) int { return cmp.Compare(a.id, b.id) })
	}
	return layout
}

func readCapability(root fs.FS, dir string) (capability, error) {
	id, idErr := strconv.Atoi(path.Base(dir)[len("gi"):])
	info, statErr := fs.Stat(root, dir+"/access")
	text, readErr := fs.ReadFile(root, dir+"/access")
	minor, minorErr := strconv.ParseUint(parseFields(text)["DeviceFileMinor"], 10, 20)
	if err := errors.Join(idErr, statErr, readErr, minorErr); err != nil {
		return capability{}, err
	}
	if minor < adminCaps {
		return capability{}, fmt.Errorf("/%s has the minor of another capability", dir)
	}
	return capability{id, uint32(minor), "/" + dir + "/access", info.ModTime().UnixNano()}, nil
}

// addInstances appends the instances of the split cards, after all cards, so that those keep nvidia-smi's indexes.
func (s Survey) addInstances(inv *Inventory) {
	caps, loaded := inv.Shared[capsDriver]
	for minor := uint32(0); loaded && minor < adminCaps; minor++ {
		inv.Withheld = append(inv.Withheld, api.Device{Major: caps, Minor: minor})
	}
	for _, card := range inv.Split {
		number := 0
		for _, gi := range s.mig[card.Device.Minor] {
			for _, ci := range gi.computes {
				if !loaded { // it has been since the survey began, and the next one has it
					continue
				}
				instance := Card{GPU: card, Via: []api.Device{card.Device}, made: ci.made, file: ci.file}
				instance.Index, instance.UUID = inv.nextIndex(), ""
				instance.Device = api.Device{Major: caps, Minor: ci.minor}
				instance.Part = api.Part{
					Name: instanceName(gi.id, ci.id), Number: number,
					Card: card.Index, CardUUID: card.UUID, CardDevice: card.Device,
				}
				// The GI's node is enough to allocate its memory, so it counts as holding the CI if there is only one.
				if node := (api.Device{Major: caps, Minor: gi.minor}); len(gi.computes) == 1 {
					instance.Own = []api.Device{node}
				} else {
					instance.Via = append(instance.Via, node)
				}
				inv.Cards, number = append(inv.Cards, instance), number+1
			}
		}
		if number == 0 {
			inv.Withheld = append(inv.Withheld, card.Device)
		}
	}
}

// PinInstances keeps each MIG instance's file in the kernel's cache until the result is closed. A file of /proc that
// has left the cache comes back with a new time, and its instance would look like a new one.
func (inv Inventory) PinInstances() (pins []*os.File) {
	for _, card := range inv.Cards {
		// O_PATH does not reach the driver, so the admin can still destroy the instance. A whole card has no file.
		if pin, err := os.OpenFile(card.file, unix.O_PATH, 0); err == nil {
			pins = append(pins, pin)
		}
	}
	return pins
}

func instanceName(gi, ci int) string { return fmt.Sprintf("gi%d/ci%d", gi, ci) }

// IsMIG reports whether the card is a MIG instance.
func (c Card) IsMIG() bool { return c.IsPart() && vendorOf(c.GPU).name() == api.NVIDIA }

// MainNodes are the nodes that gres.conf lists for the card, in that order: its own, or a MIG instance's three.
func (c Card) MainNodes() []api.Device {
	if !c.IsMIG() {
		return []api.Device{c.Device}
	}
	return slices.Concat(c.Via, c.Own, []api.Device{c.Device})
}

// Paths are the names of the MainNodes in /dev.
func (c Card) Paths() (paths []string) {
	for _, node := range c.MainNodes() {
		c.Device = node
		paths = append(paths, c.Path())
	}
	return paths
}
