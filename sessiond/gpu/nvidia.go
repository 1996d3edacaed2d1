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

// The NVIDIA driver's fixed device numbers.
var (
	Control = api.Device{Major: major, Minor: 255}
	Modeset = api.Device{Major: major, Minor: 254}
)

// UVM is the name of the driver that CUDA needs beside the GPU's own.
const UVM = "nvidia-uvm"

// LoadUVMUnit loads that driver. Before systemd 255, modprobe@ reads a dash in the name as a slash.
const LoadUVMUnit = "modprobe@nvidia_uvm.service"

const (
	major   = 195
	gpusDir = "proc/driver/nvidia/gpus"
)

// nvidia is a vendor.
type nvidia struct{}

func (nvidia) name() api.Vendor { return api.NVIDIA }

func (nvidia) survey(root fs.FS, s *Survey) error {
	entries, err := fs.ReadDir(root, gpusDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		s.Buses = append(s.Buses, entry.Name())
	}
	s.mig = surveyMIG(root)
	return nil
}

func (nvidia) runtime() Runtime { return Runtime{"CUDA", []string{"CUDA_VISIBLE_DEVICES"}} }

func (nvidia) buses(s Survey) []string { return s.Buses }

func (nvidia) describe(root fs.FS, _ Survey, bus string) (Information, error) {
	return ReadInformation(root, bus)
}

// Information is what the driver says of one GPU.
type Information struct {
	Model, UUID string
	Minor       uint32
	Excluded    bool
	amd         *amdInformation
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

// parseFields reads the driver's "Key: value" lines.
func parseFields(text []byte) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, ":")
		fields[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return fields
}

func (nvidia) gather(s Survey, describe func(bus string) (Information, error), inv *Inventory) (failures error) {
	for line := range strings.Lines(s.CharDrivers) {
		var number uint32
		var name string
		if _, err := fmt.Sscan(line, &number, &name); err == nil && number != major &&
			strings.HasPrefix(name, "nvidia") {
			inv.Shared[name] = number
		}
	}
	taken := map[uint32]bool{}
	for _, bus := range s.Buses {
		card := Card{GPU: api.GPU{Index: inv.nextIndex(), Bus: bus, Managed: true, Vendor: api.NVIDIA}}
		card.DRM = s.drmUnder(bus)
		inv.claim(card.DRM)
		info, err := describe(bus)
		if err == nil && taken[info.Minor] && !info.Excluded {
			err = fmt.Errorf("the driver gives the GPU at %s the Device Minor of another", bus)
		}
		switch {
		case err != nil:
			inv.Unread, failures = append(inv.Unread, card.GPU), errors.Join(failures, err)
		case !info.Excluded: // nvidia-smi gives that one no index
			card.Model, card.UUID, card.Device = info.Model, info.UUID, api.Device{Major: major, Minor: info.Minor}
			if taken[info.Minor] = true; s.mig[info.Minor] == nil {
				inv.Cards = append(inv.Cards, card)
			} else {
				inv.Split, inv.Withheld = append(inv.Split, card.GPU), append(inv.Withheld, card.DRM...)
			}
		}
	}
	s.addInstances(inv)
	return failures
}

// drmUnder returns the DRM nodes of the GPU at a PCI address.
func (s Survey) drmUnder(bus string) (nodes []api.Device) {
	for _, device := range sortedDevices(s.DRM) {
		if slices.Contains(strings.Split(s.DRM[device], "/"), bus) {
			nodes = append(nodes, device)
		}
	}
	return nodes
}

func (nvidia) path(g api.GPU) string {
	if g.IsPart() && g.Device.Major != major {
		return fmt.Sprintf("%s/nvidia-cap%d", capsNodes, g.Device.Minor)
	}
	return fmt.Sprintf("/dev/nvidia%d", g.Device.Minor)
}

func (nvidia) common(inv Inventory) []api.Device {
	nodes := []api.Device{Control, Modeset}
	for _, major := range slices.Sorted(maps.Values(inv.Shared)) {
		if major != inv.Shared[capsDriver] { // each of those nodes is an instance's, or an administrator's
			nodes = append(nodes, api.Device{Major: major, Minor: AnyMinor})
		}
	}
	return nodes
}

// makeNodes does as the driver's settings ask. The driver makes nodes only on demand, which a device filter can thwart.
func (nvidia) makeNodes(inv Inventory, cards []Card) error {
	text, _ := os.ReadFile("/proc/driver/nvidia/params") // without it, the driver's defaults hold
	params := parseFields(text)
	if params["ModifyDeviceFiles"] == "0" {
		return nil
	}
	if err := makeCapsNodes(inv); err != nil || len(cards) == 0 {
		return err
	}
	mode, modeErr := strconv.ParseUint(cmp.Or(params["DeviceFileMode"], "438"), 10, 9)
	uid, uidErr := strconv.Atoi(cmp.Or(params["DeviceFileUID"], "0"))
	gid, gidErr := strconv.Atoi(cmp.Or(params["DeviceFileGID"], "0"))
	if err := errors.Join(modeErr, uidErr, gidErr); err != nil {
		return fmt.Errorf("/proc/driver/nvidia/params: %w", err)
	}

	nodes := map[string]api.Device{"/dev/nvidiactl": Control}
	if uvm, loaded := inv.Shared[UVM]; loaded {
		nodes["/dev/nvidia-uvm"] = api.Device{Major: uvm}
		nodes["/dev/nvidia-uvm-tools"] = api.Device{Major: uvm, Minor: 1} // NVIDIA's own tools always make the pair
	}
	for _, card := range cards {
		device := cmp.Or(card.Part.CardDevice, card.Device)
		nodes[Card{GPU: api.GPU{Device: device}}.Path()] = device
	}
	for path, device := range nodes {
		if err := replaceNode(path, device, fs.FileMode(mode), uid, gid); err != nil {
			return err
		}
	}
	return nil
}

// makeCapsNodes makes those of every instance, also where Slurm hands them out: a process can ask the kernel whether
// it may open an instance only by a node.
func makeCapsNodes(inv Inventory) (err error) {
	for _, card := range inv.Cards {
		for _, node := range NeededBy([]Card{card}) {
			if card.IsMIG() && node.Major != major {
				card.Device = node
				err = cmp.Or(err, os.MkdirAll(capsNodes, 0o755), replaceNode(card.Path(), node, 0o444, 0, 0))
			}
		}
	}
	return err
}

func replaceNode(path string, device api.Device, mode fs.FileMode, uid, gid int) error {
	if old, is := DeviceAt(path); is && old != device { // its driver was loaded again, with another major
		_ = os.Remove(path) // or it stays as it was
	}
	return MakeNode(path, device, mode, uid, gid)
}
