package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// UVM is the name of the driver that CUDA needs beside the GPU's own.
const UVM = "nvidia-uvm"

// LoadUVMUnit loads that driver. Before systemd 255, modprobe@ reads a dash in the name as a slash.
const LoadUVMUnit = "modprobe@nvidia_uvm.service"

// Path is the card's node in /dev.
func (c Card) Path() string { return fmt.Sprintf("/dev/nvidia%d", c.Device.Minor) }

// MakeNodes creates the missing nodes in /dev that it takes to use cards, as the driver's
// settings ask. The driver makes them only on demand, which a device filter can thwart.
func (inv Inventory) MakeNodes(cards []Card) error {
	text, _ := os.ReadFile("/proc/driver/nvidia/params") // without it, the driver's defaults hold
	params := parseFields(text)
	if len(cards) == 0 || params["ModifyDeviceFiles"] == "0" {
		return nil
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
		nodes[card.Path()] = card.Device
	}
	for path, device := range nodes {
		if old, is := DeviceAt(path); is && old != device { // nvidia-uvm was loaded again, with another major
			_ = os.Remove(path) // or it stays as it was
		}
		if err := MakeNode(path, device, fs.FileMode(mode), uid, gid); err != nil {
			return err
		}
	}
	return nil
}

// MakeNode creates a character device, unless path exists.
func MakeNode(path string, device api.Device, mode fs.FileMode, uid, gid int) error {
	err := unix.Mknod(path, unix.S_IFCHR|uint32(mode), int(unix.Mkdev(device.Major, device.Minor)))
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return &fs.PathError{Op: "mknod", Path: path, Err: err}
	}
	return errors.Join(os.Chown(path, uid, gid), os.Chmod(path, mode))
}

// DeviceAt returns the number of the character device at path.
func DeviceAt(path string) (api.Device, bool) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return api.Device{}, false
	}
	return api.Device{Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev)}, true
}

// Reachable returns the devices of the GPUs that no filter keeps from this process. It needs no privilege.
func Reachable(gpus []api.GPU) (open []api.Device) {
	for _, gpu := range gpus {
		if !api.Filtered(unix.AT_FDCWD, Card{GPU: gpu}.Path()) {
			open = append(open, gpu.Device)
		}
	}
	return open
}

// AllFiltered reports whether /dev has GPUs, and a filter keeps this process from each. It asks no driver.
func AllFiltered() bool {
	nodes, _ := filepath.Glob("/dev/nvidia[0-9]*") // fails only for a bad pattern
	return len(nodes) > 0 && !slices.ContainsFunc(nodes, func(node string) bool { return !api.Filtered(unix.AT_FDCWD, node) })
}
