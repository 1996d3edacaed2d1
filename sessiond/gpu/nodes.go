package gpu

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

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
		for _, gpu.Device = range []api.Device{gpu.Device, gpu.Part.CardDevice} {
			if gpu.Device != (api.Device{}) && !filtered(Card{GPU: gpu}.Path()) {
				open = append(open, gpu.Device)
			}
		}
	}
	return open
}

// filtered allows for the kernel's checking a file's permissions before the filter.
func filtered(node string) bool {
	switch err := unix.Access(node, unix.R_OK); filepath.Dir(node) {
	case capsNodes: // nobody may write one
		return errors.Is(err, unix.EPERM)
	case "/dev/dri": // usually only the group "render" may open one
		return errors.Is(err, fs.ErrPermission)
	}
	return api.Filtered(unix.AT_FDCWD, node)
}

// AllFiltered reports whether /dev has GPUs, and a filter keeps this process from each. It asks no driver.
func AllFiltered() bool {
	nodes, _ := filepath.Glob("/dev/nvidia[0-9]*") // fails only for a bad pattern
	nodes = append(nodes, amdNodes(os.DirFS("/"))...)
	return len(nodes) > 0 && !slices.ContainsFunc(nodes, func(node string) bool { return !filtered(node) })
}
