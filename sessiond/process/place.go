package process

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/containerd/cgroups/v3"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// CgroupRoot is where the cgroup hierarchies are mounted.
const CgroupRoot = "/sys/fs/cgroup"

// CgroupV1 reports whether devices are filtered by cgroup v1.
func CgroupV1() bool { return cgroups.Mode() != cgroups.Unified }

// UnitTree is the hierarchy by which systemd knows a unit's processes.
func UnitTree() string { return tree("systemd") }

// DevicesTree is the hierarchy that filters devices.
func DevicesTree() string { return tree("devices") }

func tree(onV1 string) string {
	if CgroupV1() {
		return filepath.Join(CgroupRoot, onV1)
	}
	return CgroupRoot
}

// Place is where a process is in the cgroup tree.
type Place struct {
	Unit    string // in UnitTree
	Devices string // in DevicesTree
	Freezer string // on cgroup v1, the path by which Slurm tracks it
	CPUSet  string // on cgroup v1
}

// PlaceOf reads a process's cgroups.
func PlaceOf(pid int) (Place, error) {
	controllers, path, err := cgroups.ParseCgroupFileUnified(fmt.Sprintf("/proc/%d/cgroup", pid))
	if CgroupV1() {
		return Place{
			controllers["name=systemd"], controllers["devices"], controllers["freezer"], controllers["cpuset"],
		}, err
	}
	return Place{Unit: path, Devices: path}, err
}

// DevicesDir is the directory of the cgroup that decides which devices the process may open.
func (p Place) DevicesDir() string { return filepath.Join(DevicesTree(), p.Devices) }

// Units returns the slices that the process is in, and last its service or scope. It leaves out what is
// below that, where the unit's owner can choose any name.
func (p Place) Units() (units []string) {
	for name := range strings.SplitSeq(strings.TrimPrefix(p.Unit, "/"), "/") {
		if units = append(units, name); !strings.HasSuffix(name, ".slice") {
			break
		}
	}
	return units
}

// Leaf is the last of Units.
func (p Place) Leaf() string {
	units := p.Units()
	return units[len(units)-1]
}

// User returns whose slice the process is in.
func (p Place) User() (api.UID, bool) {
	if units := p.Units(); len(units) > 1 && units[0] == "user.slice" {
		return SliceOwner(units[1])
	}
	return 0, false
}

// SliceOf is the name of a user's slice.
func SliceOf(uid api.UID) string { return "user-" + uid.String() + ".slice" }

// SliceOwner undoes SliceOf.
func SliceOwner(unit string) (api.UID, bool) {
	uid, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(unit, "user-"), ".slice"), 10, 32)
	return api.UID(uid), err == nil && unit == SliceOf(api.UID(uid))
}

// Docker, podman, containerd and CRI-O put a container's id in its cgroup; LXC and nspawn put its name.
var containerCgroup = regexp.MustCompile(`[/:-]([0-9a-f]{64})(?:\.scope)?(?:/|$)|` +
	`^/lxc\.payload[./]([^/]+)|` +
	`^/machine\.slice/(?:machine-|systemd-nspawn@)([^/]+)\.\w+`)

// Container returns the id of the container that the process is in, if root started that.
func (p Place) Container() string {
	parts := containerCgroup.FindStringSubmatch(p.Unit)
	if _, rootless := p.User(); rootless || parts == nil {
		return ""
	}
	return cmp.Or(parts[1], parts[2], parts[3])
}

// CountContainers counts those that root has started.
func CountContainers() int {
	ids := map[string]bool{}
	for _, depth := range []string{"*", "*/*"} {
		dirs, _ := filepath.Glob(filepath.Join(UnitTree(), depth)) // fails only for a bad pattern
		for _, dir := range dirs {
			ids[Place{Unit: strings.TrimPrefix(dir, UnitTree())}.Container()] = true
		}
	}
	delete(ids, "")
	return len(ids)
}
