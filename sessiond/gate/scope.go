package gate

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/cgroups/v3"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const cgroupRoot = "/sys/fs/cgroup"

const runPrefix = "sessiond-run-"

// Scope is the unit of one login, or of one run.
type Scope struct {
	UID  api.UID
	Name string
}

// Run returns the booking whose command the scope was made for, or 0.
func (s Scope) Run() api.BookingID { return runOf(s.Name) }

func runOf(scope string) (id api.BookingID) {
	_, _ = fmt.Sscanf(scope, runPrefix+"%d-", &id) // any other name leaves 0
	return id
}

// Scopes returns the logins of all users but root. It reads the cgroup tree, so it needs no logind.
func Scopes() []Scope {
	return slices.DeleteFunc(scopesUnder("user-*.slice"), func(s Scope) bool { return s.Run() != 0 })
}

// Present returns all but root who have a unit running. Setting a slice's rule can leave an empty cgroup for it.
func Present() (uids []api.UID) {
	for _, kind := range []string{"*.scope", "*.service"} {
		dirs, _ := filepath.Glob(filepath.Join(unitTree(), "user.slice", "user-*.slice", kind)) // fails only for a bad pattern
		for _, dir := range dirs {
			if uid, ok := sliceOwner(filepath.Base(filepath.Dir(dir))); ok && !slices.Contains(uids, uid) {
				uids = append(uids, uid)
			}
		}
	}
	return uids
}

// PIDs returns the scope's processes.
func (s Scope) PIDs() (pids []int) {
	text, _ := os.ReadFile(filepath.Join(unitTree(), s.path(), "cgroup.procs")) // it may have ended
	for field := range strings.FieldsSeq(string(text)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func scopesUnder(slicePattern string) (scopes []Scope) {
	dirs, _ := filepath.Glob(filepath.Join(unitTree(), "user.slice", slicePattern, "*.scope")) // fails only for a bad pattern
	for _, dir := range dirs {
		if uid, ok := sliceOwner(filepath.Base(filepath.Dir(dir))); ok {
			scopes = append(scopes, Scope{uid, filepath.Base(dir)})
		}
	}
	return scopes
}

// Exists reports whether the login still has a process.
func (s Scope) Exists() bool {
	_, err := os.Stat(filepath.Join(unitTree(), s.path()))
	return err == nil
}

// Add moves a process into the scope. systemd does that only for delegated units.
func (s Scope) Add(pid int) error {
	if cgroups.Mode() == cgroups.Hybrid { // systemd then watches this tree to learn that a scope is empty
		if err := moveTo(filepath.Join(cgroupRoot, "unified", s.path()), pid); err != nil {
			return err
		}
	}
	return moveTo(filepath.Join(unitTree(), s.path()), pid)
}

func (s Scope) path() string { return filepath.Join(slicePath(s.UID), s.Name) }

// scopeOf returns the scope under a user's slice that a process is in.
func scopeOf(pid int, uid api.UID) (Scope, bool) {
	controllers, unit, err := cgroups.ParseCgroupFileUnified(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return Scope{}, false
	}
	if legacy() {
		unit = controllers["name=systemd"]
		// Slurm adopts a process by its controllers, and leaves it in its unit.
		if !strings.HasPrefix(unit, controllers["devices"]) {
			return Scope{}, false
		}
	}
	scope := Scope{uid, filepath.Base(unit)}
	return scope, unit == scope.path() && strings.HasSuffix(unit, ".scope")
}

// Users returns all but root whose slice is loaded, or still has a rule from earlier.
func (g *Gate) Users(ctx context.Context) ([]api.UID, error) {
	units, err := g.systemd.ListUnitsByPatternsContext(ctx, nil, []string{"user-*.slice"})
	if err != nil {
		return nil, fmt.Errorf("listing users' slices: %w", err)
	}
	names := unitsWithFile(runtimeDropIn("user-*.slice"))
	for _, unit := range units {
		names = append(names, unit.Name)
	}
	var uids []api.UID
	for _, name := range names {
		if uid, ok := sliceOwner(name); ok {
			uids = append(uids, uid)
		}
	}
	slices.Sort(uids)
	return slices.Compact(uids), nil
}

func sliceName(uid api.UID) string { return fmt.Sprintf("user-%d.slice", uid) }
func slicePath(uid api.UID) string { return "/user.slice/" + sliceName(uid) }

// sliceOwner reads the name of a user's slice. Root's does not count: it has no rule.
func sliceOwner(name string) (api.UID, bool) {
	var uid api.UID
	_, err := fmt.Sscanf(name, "user-%d.slice", &uid)
	return uid, err == nil && uid != 0 && name == sliceName(uid)
}

// unitTree is the hierarchy by which systemd knows a unit's processes.
func unitTree() string {
	if legacy() {
		return cgroupRoot + "/systemd"
	}
	return cgroupRoot
}

func moveTo(cgroup string, pid int) error {
	return os.WriteFile(filepath.Join(cgroup, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}
