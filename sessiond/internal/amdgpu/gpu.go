// Package amdgpu reads what Linux's amdgpu driver, and its compute half KFD, say in sysfs. It opens no device.
package amdgpu

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const (
	drmDir   = "sys/class/drm"
	drmMajor = 226
)

// RenderNode returns the node that computing goes through, given its number.
func RenderNode(device api.Device) Node { return Node{fmt.Sprint("renderD", device.Minor), device} }

// Node is a device in /dev/dri.
type Node struct {
	Name   string
	Device api.Device
}

// Path is the node's file.
func (n Node) Path() string { return "/dev/dri/" + n.Name }

// GPU is a PCI function that amdgpu drives.
type GPU struct {
	Bus             string
	Render, Primary Node
}

func (g GPU) dir() string { return path.Join(drmDir, g.Render.Name, "device") }

// Survey is what sysfs says without calling into the driver. When it has not changed, neither have the GPUs.
type Survey struct {
	GPUs []GPU // in bus order, without the integrated ones
	// Integrated are the graphics of a desktop's or a laptop's processor. An Instinct APU is not among them.
	Integrated []GPU
	// Extra are the nodes for partitions after a GPU's first. They exist whether or not it is partitioned.
	Extra      []Node
	Generation string     // of KFD's topology
	KFD        api.Device // zero in a kernel without it
}

// TakeSurvey picks the driver's nodes from DRM's, each of which is given with its path under /sys/devices.
// It goes by the driver and not by KFD's topology, which is empty for a moment whenever a GPU is added or partitioned.
func TakeSurvey(root fs.FS, drm map[api.Device]string) Survey {
	s := Survey{Generation: generation(root), KFD: kfdDevice(root)}
	byBus := map[string]GPU{}
	for device, target := range drm {
		node, parent := Node{path.Base(target), device}, path.Base(path.Dir(path.Dir(target)))
		driver, _ := fs.ReadLink(root, path.Join(drmDir, node.Name, "device/driver")) // a virtual device has none
		switch g := byBus[parent]; {
		case strings.HasPrefix(parent, "amdgpu_xcp"):
			s.Extra = append(s.Extra, node)
		case path.Base(driver) != "amdgpu":
		case strings.HasPrefix(node.Name, "renderD"):
			g.Render = node
			byBus[parent] = g
		default:
			g.Primary = node
			byBus[parent] = g
		}
	}
	for _, bus := range slices.Sorted(maps.Keys(byBus)) {
		g := byBus[bus]
		if g.Bus = bus; g.Render.Name == "" { // it is going: the kernel adds that node first
			continue
		}
		// Only an APU has a sensor for its north bridge, and the driver leaves it out for Instinct's.
		if sensors, _ := fs.Glob(root, g.dir()+"/hwmon/*/in1_label"); sensors != nil {
			s.Integrated = append(s.Integrated, g)
		} else {
			s.GPUs = append(s.GPUs, g)
		}
	}
	slices.SortFunc(s.Extra, func(a, b Node) int { return cmp.Compare(a.Device.Minor, b.Device.Minor) })
	return s
}

// RenderNodes returns those of the GPUs, and of the partitions that KFD shows to this process. It asks no GPU.
func (s Survey) RenderNodes(root fs.FS) (nodes []Node) {
	shown, _ := readKFD(root) // the others are closed to it
	for _, g := range s.GPUs {
		nodes = append(nodes, g.Render)
	}
	for _, node := range s.Extra {
		if slices.ContainsFunc(shown.Nodes, func(n kfdNode) bool { return n.Render == node.Device }) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// Description is what the driver says of one GPU.
type Description struct {
	Model     string
	UUID      string // as ROCm spells it; many Radeons have none
	MemoryMiB int    // 0 where the driver does not tell
	ID        ID     // of a whole GPU, if ROCm can use it
	// Mode is how the GPU is partitioned, such as "CPX". It is empty for a whole one, which has no Partitions.
	Mode       string
	Partitions []Partition
}

// Partition is a part of a GPU that ROCm takes for a GPU.
type Partition struct {
	Number    int
	Render    Node
	MemoryMiB int
	ID        ID
}

// Describe asks the driver about one GPU. It fails while the GPU is being reset or partitioned.
func (s Survey) Describe(root fs.FS, g GPU) (Description, error) {
	id, idErr := optional(root, g.dir()+"/unique_id")
	mode, modeErr := optional(root, g.dir()+"/current_compute_partition")
	if err := errors.Join(idErr, modeErr); err != nil {
		return Description{}, err
	}
	d := Description{Model: g.model(root)}
	if number, _ := strconv.ParseUint(id, 16, 64); number != 0 {
		d.UUID = fmt.Sprintf("GPU-%016x", number)
	}
	nodes, err := readTopology(root)
	partitions := s.partitions(g, nodes)
	switch total := mebibytes(root, g.dir()+"/mem_info_vram_total"); {
	case len(partitions) > 1:
		d.Mode, d.Partitions = mode, partitions
		return d, nil
	case strings.HasSuffix(mode, "PX") && mode != "SPX": // a virtual function may say UNKNOWN
		return Description{}, cmp.Or(err, fmt.Errorf("it is in mode %s, but KFD does not list its partitions", mode))
	case total != nil:
		d.MemoryMiB = *total
	case partitions != nil: // an Instinct APU has no memory of its own
		d.MemoryMiB = partitions[0].MemoryMiB
	}
	if partitions != nil {
		d.ID = partitions[0].ID
	}
	return d, nil
}

// partitions picks a GPU's nodes of the topology. KFD puts a partition's number in place of the PCI function.
func (s Survey) partitions(g GPU, nodes []kfdNode) (partitions []Partition) {
	for _, n := range nodes {
		extra := slices.IndexFunc(s.Extra, func(node Node) bool { return node.Device == n.Render })
		if n.Render == g.Render.Device {
			partitions = append(partitions, Partition{0, g.Render, n.MemoryMiB, n.ID})
		} else if extra >= 0 && strings.HasPrefix(g.Bus, n.Slot) {
			partitions = append(partitions, Partition{n.Function, s.Extra[extra], n.MemoryMiB, n.ID})
		}
	}
	return partitions
}

// Load is the memory and the load of a whole GPU.
func (g GPU) Load(root fs.FS) api.Load {
	return api.Load{
		MemoryUsedMiB:  mebibytes(root, g.dir()+"/mem_info_vram_used"),
		MemoryTotalMiB: mebibytes(root, g.dir()+"/mem_info_vram_total"),
		Percent:        figure(root, g.dir()+"/gpu_busy_percent"),
	}
}

// modelLists are libdrm's, from which ROCm too has the names.
var modelLists = []string{"opt/amdgpu/share/libdrm/amdgpu.ids", "usr/share/libdrm/amdgpu.ids"}

func (g GPU) model(root fs.FS) string {
	read := func(name string) string {
		text, _ := optional(root, g.dir()+"/"+name) // a name is not worth a failure
		return strings.TrimPrefix(text, "0x")
	}
	device := read("device")
	key := strings.ToUpper(device + ",\t" + read("revision") + ",\t")
	for _, list := range modelLists {
		text, _ := fs.ReadFile(root, list) // libdrm may not be installed
		for line := range strings.Lines(string(text)) {
			if name, is := strings.CutPrefix(line, key); is {
				return strings.TrimSpace(name)
			}
		}
	}
	return cmp.Or(read("product_name"), "AMD GPU "+device)
}

// optional reads a file that only some GPUs have.
func optional(root fs.FS, file string) (string, error) {
	text, err := fs.ReadFile(root, file)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(text)), err
}

// figure is nil where the driver gives none.
func figure(root fs.FS, file string) *int {
	text, _ := optional(root, file)
	if number, err := strconv.Atoi(text); err == nil {
		return &number
	}
	return nil
}

func mebibytes(root fs.FS, file string) *int {
	if bytes := figure(root, file); bytes != nil {
		return new(*bytes >> 20)
	}
	return nil
}
