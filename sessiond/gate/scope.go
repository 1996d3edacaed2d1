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
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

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
	for _, kind := range []string{"*.scope", "*.service", "*.slice/*.scope"} {
		// Glob fails only for a bad pattern.
		dirs, _ := filepath.Glob(filepath.Join(process.UnitTree(), "user.slice", "user-*.slice", kind))
		for _, dir := range dirs {
			uid, ok := process.Place{Unit: strings.TrimPrefix(dir, process.UnitTree())}.User()
			if ok && uid != 0 && !slices.Contains(uids, uid) {
				uids = append(uids, uid)
			}
		}
	}
	return uids
}

// PIDs returns the scope's processes.
func (s Scope) PIDs() (pids []int) {
	text, _ := os.ReadFile(filepath.Join(process.UnitTree(), s.path(), "cgroup.procs")) // it may have ended
	for field := range strings.FieldsSeq(string(text)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func scopesUnder(slicePattern string) []Scope { return unitsUnder(slicePattern, "*.scope") }

// detachedRuns are services, and get their rules as the scopes of other runs do.
func detachedRuns(uid api.UID) []Scope { return unitsUnder(process.SliceOf(uid), DetachedUnits) }

func unitsUnder(slicePattern, pattern string) (scopes []Scope) {
	pattern = filepath.Join(process.UnitTree(), "user.slice", slicePattern, pattern)
	dirs, _ := filepath.Glob(pattern) // fails only for a bad pattern
	for _, dir := range dirs {
		// A container's scope has Docker's own device list, which a user's rule would widen.
		isContainer := strings.HasPrefix(filepath.Base(dir), "docker-")
		if uid, ok := sliceOwner(filepath.Base(filepath.Dir(dir))); ok && !isContainer {
			scopes = append(scopes, Scope{uid, filepath.Base(dir)})
		}
	}
	return scopes
}

// Exists reports whether the login still has a process.
func (s Scope) Exists() bool {
	_, err := os.Stat(filepath.Join(process.UnitTree(), s.path()))
	return err == nil
}

// Add moves a process into the scope. systemd does that only for delegated units.
func (s Scope) Add(pid int) error {
	if cgroups.Mode() == cgroups.Hybrid { // systemd then watches this tree to learn that a scope is empty
		if err := moveTo(filepath.Join(process.CgroupRoot, "unified", s.path()), pid); err != nil {
			return err
		}
	}
	return moveTo(filepath.Join(process.UnitTree(), s.path()), pid)
}

func (s Scope) path() string { return filepath.Join(slicePath(s.UID), s.Name) }

// scopeOf returns the scope under a user's slice that a process is in.
func scopeOf(pid int, uid api.UID) (Scope, bool) {
	place, err := process.PlaceOf(pid)
	scope := Scope{uid, filepath.Base(place.Unit)}
	// On cgroup v1, Slurm adopts a process by its controllers, and leaves it in its unit.
	return scope, err == nil && place.Unit == scope.path() &&
		strings.HasSuffix(scope.Name, ".scope") && strings.HasPrefix(place.Unit, place.Devices)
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

func slicePath(uid api.UID) string { return "/user.slice/" + process.SliceOf(uid) }

// sliceOwner does not count root's slice, which has no rule.
func sliceOwner(name string) (api.UID, bool) {
	uid, ok := process.SliceOwner(name)
	return uid, ok && uid != 0
}

func moveTo(cgroup string, pid int) error {
	return os.WriteFile(filepath.Join(cgroup, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}
