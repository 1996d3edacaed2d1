// Package gpu finds a machine's GPUs and their device nodes. It opens none of them.
package gpu

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/amdgpu"
)

// DRMMajor is the major of /dev/dri's nodes.
const DRMMajor = 226

// Card is one thing that can be granted, with its nodes: a whole card, or a part of one.
type Card struct {
	api.GPU
	DRM []api.Device
	Own []api.Device // other nodes that lead to it alone
	Via []api.Device // nodes that it takes to use it, and that other parts of its card use too

	// NoInstances is a card in MIG mode that has none. Its node opens, but nothing can compute on it.
	NoInstances bool

	file  string // a MIG instance's, in /proc
	made  int64  // that file's time, which differs once the instance has been destroyed and made again
	kfdID amdgpu.ID
}

// Nodes are all the devices that lead to this card alone. Whoever has one open holds the card.
func (c Card) Nodes() []api.Device { return slices.Concat([]api.Device{c.Device}, c.DRM, c.Own) }

// Inventory is the GPUs of a machine, in the order of their indexes.
type Inventory struct {
	Cards    []Card
	Shared   map[string]uint32 // the NVIDIA driver's dynamic majors, such as nvidia-uvm's, by name
	OtherDRM []api.Device      // nodes of graphics devices that no vendor has claimed
	// Unread are the GPUs that the driver did not describe. Each has only its address and the index that Cards skips.
	Unread []api.GPU
	// Split are the cards that have an index of their own, which Cards skips, but are granted only by their parts.
	Split []api.GPU
	// Withheld are nodes that no grant opens.
	Withheld []api.Device
	// Integrated are processors' own GPUs. They have no index, and their nodes stay in OtherDRM.
	Integrated []Card

	kfd api.Device
}

// nextIndex is the index of the next GPU that is added.
func (inv Inventory) nextIndex() int { return len(inv.Cards) + len(inv.Unread) + len(inv.Split) }

// claim takes nodes out of OtherDRM, which is open to all.
func (inv *Inventory) claim(nodes []api.Device) {
	inv.OtherDRM = slices.DeleteFunc(inv.OtherDRM, func(node api.Device) bool { return slices.Contains(nodes, node) })
}

// Survey is what the kernel says of its drivers without calling into any. It is cheap,
// and when it has not changed, neither has the inventory.
type Survey struct {
	CharDrivers string                   // from /proc/devices
	Buses       []string                 // of NVIDIA's GPUs
	DRM         map[api.Device]string    // each node's path under /sys/devices
	mig         map[uint32][]gpuInstance // by the minor of their card
	amd         amdgpu.Survey
}

// Addresses are those of all vendors' GPUs.
func (s Survey) Addresses() (buses []string) {
	for _, v := range vendors {
		buses = append(buses, v.buses(s)...)
	}
	return buses
}

// Describe asks the driver about the GPU at one of the Addresses. A stuck GPU can hang it.
func (s Survey) Describe(root fs.FS, bus string) (Information, error) {
	for _, v := range vendors {
		if slices.Contains(v.buses(s), bus) {
			return v.describe(root, s, bus)
		}
	}
	return Information{}, fs.ErrNotExist
}

// TakeSurvey looks only for NVIDIA's GPUs.
func TakeSurvey(root fs.FS) (Survey, error) { return Vendors{api.NVIDIA}.TakeSurvey(root) }

// TakeSurvey reads a survey from the root of a file system.
func (wanted Vendors) TakeSurvey(root fs.FS) (Survey, error) {
	devices, err := fs.ReadFile(root, "proc/devices")
	if err != nil {
		return Survey{}, err
	}
	s := Survey{DRM: map[api.Device]string{}}
	s.CharDrivers, _, _ = strings.Cut(string(devices), "Block devices:")

	// DRM comes first: a node that appears meanwhile must not be taken for another vendor's.
	numbers, _ := fs.Glob(root, "sys/class/drm/*/dev") // fails only for a bad pattern
	for _, file := range numbers {
		text, readErr := fs.ReadFile(root, file)
		device, parseErr := api.ParseDevice(string(text))
		target, linkErr := fs.ReadLink(root, path.Dir(file))
		// A node that cannot be read has just gone, and stays closed.
		if errors.Join(readErr, parseErr, linkErr) == nil && device.Major == DRMMajor {
			s.DRM[device] = target
		}
	}
	for _, v := range vendors {
		if !slices.Contains(wanted, v.name()) {
			continue
		}
		if err := v.survey(root, &s); err != nil {
			return Survey{}, err
		}
	}
	return s, nil
}

// Inventory asks the driver about each GPU of the survey. A stuck GPU can hang it.
func (s Survey) Inventory(root fs.FS) (Inventory, error) {
	inventory, err := s.Gather(func(bus string) (Information, error) { return s.Describe(root, bus) })
	if err != nil {
		return Inventory{}, err
	}
	return inventory, nil
}

// Gather makes an inventory of the GPUs that describe succeeds for. The error is about the others, which are Unread.
func (s Survey) Gather(describe func(bus string) (Information, error)) (_ Inventory, failures error) {
	inventory := Inventory{Shared: map[string]uint32{}, OtherDRM: sortedDevices(s.DRM)}
	for _, v := range vendors {
		failures = errors.Join(failures, v.gather(s, describe, &inventory))
	}
	return inventory, failures
}

// Find looks only for NVIDIA's GPUs.
func Find() Inventory { return Vendors{api.NVIDIA}.Find() }

// Find returns this machine's inventory, or an empty one if it cannot be read.
func (wanted Vendors) Find() Inventory {
	root := os.DirFS("/")
	survey, _ := wanted.TakeSurvey(root)
	inventory, _ := survey.Inventory(root)
	return inventory.With(SavedDetails())
}

func sortedDevices(nodes map[api.Device]string) []api.Device {
	return slices.SortedFunc(maps.Keys(nodes), func(a, b api.Device) int { return cmp.Compare(a.Minor, b.Minor) })
}

// GPUs returns the cards as the API shows them, in the order of their indexes.
func (inv Inventory) GPUs() []api.GPU {
	gpus := []api.GPU{}
	for _, card := range inv.Cards {
		gpus = append(gpus, card.GPU)
	}
	gpus = append(gpus, inv.Unread...)
	slices.SortStableFunc(gpus, func(a, b api.GPU) int { return a.Index - b.Index })
	return gpus
}

// Nodes are the devices of all the cards.
func (inv Inventory) Nodes() []api.Device { return NodesOf(inv.Cards) }

// NodesOf returns the devices of some cards.
func NodesOf(cards []Card) (nodes []api.Device) {
	for _, card := range cards {
		nodes = append(nodes, card.Nodes()...)
	}
	return nodes
}

// NeededBy returns the devices that it takes to use some cards, but for those that serve all of a vendor's.
func NeededBy(cards []Card) (nodes []api.Device) {
	for _, card := range cards {
		for _, node := range slices.Concat(card.Nodes(), card.Via) {
			if !slices.Contains(nodes, node) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// Select returns the cards that are managed, or those that are not.
func (inv Inventory) Select(managed bool) []Card {
	return slices.DeleteFunc(slices.Clone(inv.Cards), func(c Card) bool { return c.Managed != managed })
}
