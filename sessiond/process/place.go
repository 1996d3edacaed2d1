package process

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/containerd/cgroups/v3"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// Place is where a process is in the cgroup tree.
type Place struct {
	Unit    string // the path by which systemd knows it
	Devices string // the path that decides which devices it may open
	Freezer string // on cgroup v1, the path by which Slurm tracks it
}

// PlaceOf reads a process's cgroups.
func PlaceOf(pid int) (Place, error) {
	controllers, path, err := cgroups.ParseCgroupFileUnified(fmt.Sprintf("/proc/%d/cgroup", pid))
	if cgroups.Mode() == cgroups.Unified {
		return Place{Unit: path, Devices: path}, err
	}
	return Place{controllers["name=systemd"], controllers["devices"], controllers["freezer"]}, err
}

// DevicesDir is the directory of the cgroup that decides which devices the process may open.
func (p Place) DevicesDir() string {
	if cgroups.Mode() == cgroups.Unified {
		return filepath.Join("/sys/fs/cgroup", p.Devices)
	}
	return filepath.Join("/sys/fs/cgroup/devices", p.Devices)
}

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

var userSlice = regexp.MustCompile(`^/user\.slice/user-(\d+)\.slice(?:/|$)`)

// User returns whose slice the process is in.
func (p Place) User() (api.UID, bool) {
	parts := userSlice.FindStringSubmatch(p.Unit)
	if parts == nil {
		return 0, false
	}
	uid, err := strconv.ParseUint(parts[1], 10, 32)
	return api.UID(uid), err == nil
}

// Docker, podman, containerd and CRI-O put a container's id in its cgroup; LXC and nspawn put its name.
var containerCgroup = regexp.MustCompile(`[/:-]([0-9a-f]{64})(?:\.scope)?(?:/|$)|^/lxc\.payload[./]([^/]+)|^/machine\.slice/(?:machine-|systemd-nspawn@)([^/]+)\.\w+`)

// Container returns the id of the container that the process is in, if root started that.
func (p Place) Container() string {
	parts := containerCgroup.FindStringSubmatch(p.Unit)
	if _, rootless := p.User(); rootless || parts == nil {
		return ""
	}
	return cmp.Or(parts[1], parts[2], parts[3])
}

// Ancestors returns a process's parent, its parent, and so on, without the first process of all.
func Ancestors(pid int) (pids []int) {
	const deepest = 256 // numbers that are used again could make a loop
	for len(pids) < deepest {
		stat, err := Stat(pid)
		if err != nil || stat.PPID <= 1 {
			break
		}
		pid = stat.PPID
		pids = append(pids, pid)
	}
	return pids
}

// Program returns the name of the file that a process runs. Unlike its own name for itself, that is the kernel's word.
func Program(pid int) string {
	path, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // a process that has ended runs none
	return strings.TrimSuffix(path[strings.LastIndex(path, "/")+1:], " (deleted)")
}
