package amdgpu

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
)

const (
	kfdDir   = "sys/class/kfd/kfd"
	nodesDir = kfdDir + "/topology/nodes"
	// copyFile is the topology as the daemon has read it.
	copyFile = "run/sessiond/kfd-topology.json"
)

// ID is KFD's gpu_id, which names a GPU or a partition in the files about a process.
type ID string

// kfdNode is a GPU or a partition in KFD's topology.
type kfdNode struct {
	ID        ID
	Render    api.Device
	Slot      string // its PCI address, up to the function
	Function  int
	MemoryMiB int
}

type topology struct {
	Generation string
	Nodes      []kfdNode
}

var errHidden = errors.New("the driver hides the partitions that this process may not open, and the daemon has not " +
	"listed them")

// readTopology returns the GPUs and partitions. Under a device filter, KFD refuses to describe those that are closed,
// even to root, as in "sudo sessiond doctor". The daemon's copy is used then.
func readTopology(root fs.FS) ([]kfdNode, error) {
	now, err := readKFD(root)
	if !errors.Is(err, fs.ErrPermission) {
		return now.Nodes, err
	}
	text, _ := fs.ReadFile(root, copyFile) // there may be none
	if saved, err := api.Document[topology](text).Decode(); err == nil && saved.Generation == now.Generation {
		return saved.Nodes, nil
	}
	return nil, errHidden
}

// ShareTopology keeps a copy of KFD's topology for processes under a device filter.
func ShareTopology(root fs.FS) error {
	now, err := readKFD(root)
	if err != nil || now.Nodes == nil {
		return nil //nolint:nilerr // it is changing, and will be read again
	}
	return durable.WriteDocument("/"+copyFile, now, 0o644)
}

func generation(root fs.FS) string {
	text, _ := optional(root, kfdDir+"/topology/generation_id") // a kernel may be built without KFD
	return text
}

// readKFD returns the nodes that it can read, and an error about the others.
func readKFD(root fs.FS) (t topology, failures error) {
	t.Generation = generation(root)
	for _, number := range numbered(root, nodesDir) {
		dir := path.Join(nodesDir, strconv.Itoa(number))
		id, idErr := fs.ReadFile(root, dir+"/gpu_id")
		p, err := readProperties(root, dir)
		if err := errors.Join(idErr, err); err != nil {
			failures = errors.Join(failures, err)
		} else if p["drm_render_minor"] != 0 { // else it is a CPU
			memory, _ := readProperties(root, dir+"/mem_banks/0") // 0 is not known
			location := p["location_id"]
			t.Nodes = append(t.Nodes, kfdNode{
				ID:       ID(strings.TrimSpace(string(id))),
				Render:   api.Device{Major: drmMajor, Minor: uint32(p["drm_render_minor"])},
				Slot:     fmt.Sprintf("%04x:%02x:%02x.", p["domain"], location>>8, location>>3&0x1f),
				Function: int(location & 7), MemoryMiB: int(memory["size_in_bytes"] >> 20),
			})
		}
	}
	return t, failures
}

func readProperties(root fs.FS, dir string) (map[string]uint64, error) {
	text, err := fs.ReadFile(root, dir+"/properties")
	properties := map[string]uint64{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		properties[name], _ = strconv.ParseUint(value, 10, 64) // all that are read here are numbers
	}
	return properties, err
}

// numbered returns the entries of a directory whose names are numbers, in order.
func numbered(root fs.FS, dir string) (numbers []int) {
	entries, _ := fs.ReadDir(root, dir) // KFD may not be there
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}
