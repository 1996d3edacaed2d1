// Package gpu finds a machine's NVIDIA GPUs and their device nodes. It opens none of them.
package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// The driver's fixed device numbers.
var (
	Control = api.Device{Major: major, Minor: 255}
	Modeset = api.Device{Major: major, Minor: 254}
)

// DRMMajor is the major of /dev/dri's nodes.
const DRMMajor = 226

const (
	major   = 195
	gpusDir = "proc/driver/nvidia/gpus"
)

// Card is a GPU with its DRM nodes.
type Card struct {
	api.GPU
	DRM []api.Device
}

// Nodes are all the devices that lead to this card alone.
func (c Card) Nodes() []api.Device { return append([]api.Device{c.Device}, c.DRM...) }

// Inventory is the GPUs of a machine, in bus order.
type Inventory struct {
	Cards    []Card
	Shared   map[string]uint32 // the driver's dynamic majors, such as nvidia-uvm's, by name
	OtherDRM []api.Device      // nodes of graphics devices that are not NVIDIA's
	// Unread are the GPUs that the driver did not describe. Each has only its address and the index that Cards skips.
	Unread []api.GPU
}

// Survey is what the kernel says of its drivers without calling into any. It is cheap,
// and when it has not changed, neither has the inventory.
type Survey struct {
	CharDrivers string                // from /proc/devices
	Buses       []string              // of the GPUs
	DRM         map[api.Device]string // each node's path under /sys/devices
}

// TakeSurvey reads a survey from the root of a file system.
func TakeSurvey(root fs.FS) (Survey, error) {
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
		if errors.Join(readErr, parseErr, linkErr) == nil && device.Major == DRMMajor { // or it has just gone, and stays closed
			s.DRM[device] = target
		}
	}
	entries, err := fs.ReadDir(root, gpusDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Survey{}, err
	}
	for _, entry := range entries {
		s.Buses = append(s.Buses, entry.Name())
	}
	return s, nil
}

// Inventory asks the driver about each GPU of the survey. A stuck GPU can hang it.
func (s Survey) Inventory(root fs.FS) (Inventory, error) {
	inventory, err := s.Gather(func(bus string) (Information, error) { return ReadInformation(root, bus) })
	if err != nil {
		return Inventory{}, err
	}
	return inventory, nil
}

// Information is what the driver says of one GPU.
type Information struct {
	Model, UUID string
	Minor       uint32
	Excluded    bool
}

// ReadInformation asks the driver about one GPU. A stuck GPU can hang it.
func ReadInformation(root fs.FS, bus string) (Information, error) {
	file := path.Join(gpusDir, bus, "information")
	text, err := fs.ReadFile(root, file)
	if err != nil {
		return Information{}, err
	}
	fields := parseFields(text)
	if fields["GPU Excluded"] == "Yes" || fields["Blacklisted"] == "Yes" {
		return Information{Excluded: true}, nil
	}
	minor, err := strconv.ParseUint(fields["Device Minor"], 10, 8)
	if err != nil || uint32(minor) > api.Canary.Minor { // those above are nvidiactl and its like
		return Information{}, fmt.Errorf("/%s gives no Device Minor", file)
	}
	info := Information{Model: fields["Model"], Minor: uint32(minor)}
	if uuidPattern.MatchString(fields["GPU UUID"]) { // question marks, until the GPU is first used
		info.UUID = fields["GPU UUID"]
	}
	return info, nil
}

// Gather makes an inventory of the GPUs that describe succeeds for. The error is about the others, which are Unread.
func (s Survey) Gather(describe func(bus string) (Information, error)) (_ Inventory, failures error) {
	inventory := Inventory{Shared: map[string]uint32{}}
	for line := range strings.Lines(s.CharDrivers) {
		var number uint32
		var name string
		if _, err := fmt.Sscan(line, &number, &name); err == nil && number != major && strings.HasPrefix(name, "nvidia") {
			inventory.Shared[name] = number
		}
	}
	drm := map[string][]api.Device{}
	for _, device := range sortedDevices(s.DRM) {
		bus := s.owner(s.DRM[device])
		drm[bus] = append(drm[bus], device)
	}
	inventory.OtherDRM = drm[""]

	for _, bus := range s.Buses {
		found := api.GPU{Index: len(inventory.Cards) + len(inventory.Unread), Bus: bus, Managed: true}
		info, err := describe(bus)
		taken := slices.ContainsFunc(inventory.Cards, func(c Card) bool { return c.Device.Minor == info.Minor })
		if err == nil && taken && !info.Excluded {
			err = fmt.Errorf("the driver gives the GPU at %s the Device Minor of another", bus)
		}
		switch {
		case err != nil:
			inventory.Unread, failures = append(inventory.Unread, found), errors.Join(failures, err)
		case !info.Excluded: // nvidia-smi gives that one no index
			found.Model, found.UUID, found.Device = info.Model, info.UUID, api.Device{Major: major, Minor: info.Minor}
			inventory.Cards = append(inventory.Cards, Card{found, drm[bus]})
		}
	}
	return inventory, failures
}

// Find returns this machine's inventory, or an empty one if it cannot be read.
func Find() Inventory {
	root := os.DirFS("/")
	survey, _ := TakeSurvey(root)
	inventory, _ := survey.Inventory(root)
	return inventory
}

// owner returns the GPU that a sysfs path is under, or "".
func (s Survey) owner(sysfsPath string) string {
	for part := range strings.SplitSeq(sysfsPath, "/") {
		if slices.Contains(s.Buses, part) {
			return part
		}
	}
	return ""
}

func sortedDevices(nodes map[api.Device]string) []api.Device {
	return slices.SortedFunc(maps.Keys(nodes), func(a, b api.Device) int { return cmp.Compare(a.Minor, b.Minor) })
}

// parseFields reads the driver's "Key: value" lines.
func parseFields(text []byte) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, ":")
		fields[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return fields
}

// GPUs returns the cards as the API shows them, each at its index.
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

// Select returns the cards that are managed, or those that are not.
func (inv Inventory) Select(managed bool) []Card {
	return slices.DeleteFunc(slices.Clone(inv.Cards), func(c Card) bool { return c.Managed != managed })
}
