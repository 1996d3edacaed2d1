package gate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

const (
	allowAll      = "a *:* rwm"
	allowAllChars = "c *:* rwm"
)

// mendLegacy finishes on cgroup v1 what systemd cannot. The kernel does not let it reset the list
// of a cgroup that has children, so systemd only ever adds to it, and additions do not reach the children.
func mendLegacy(cgroup string, rule Rule) error {
	if !process.CgroupV1() {
		return nil
	}
	top := filepath.Join(process.DevicesTree(), cgroup)
	list, err := os.ReadFile(filepath.Join(top, "devices.list"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the unit has stopped, and will start with its rule
	}
	if err != nil {
		return err
	}
	allow, deny := legacyChanges(strings.Split(strings.TrimSpace(string(list)), "\n"), rule)

	// A parent must allow before its child may. A denial reaches the children by itself.
	err = filepath.WalkDir(top, func(dir string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			if _, narrower := rule.runs[runOf(entry.Name())]; narrower {
				return fs.SkipDir
			}
			err = writeEach(filepath.Join(dir, "devices.allow"), allow)
		}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
			return nil // the cgroup has just gone
		}
		return err
	})
	return errors.Join(err, writeEach(filepath.Join(top, "devices.deny"), deny))
}

// legacyChanges returns the entries that bring a devices.list to a rule.
func legacyChanges(list []string, rule Rule) (allow, deny []string) {
	opened := legacyEntries(rule.opened)
	if slices.Contains(list, allowAll) {
		// The cgroup had children before it had a rule. It keeps a list of denials, which it does not show.
		return opened, legacyEntries(rule.closed)
	}
	for _, entry := range list {
		if !rule.unrestricted() && reachesGPUs(entry, rule) && !slices.Contains(opened, entry) {
			deny = append(deny, entry)
		} else {
			allow = append(allow, entry)
		}
	}
	return allow, deny
}

func reachesGPUs(entry string, rule Rule) bool {
	return entry == allowAllChars || slices.ContainsFunc(rule.closed, func(node api.Device) bool {
		return strings.HasPrefix(entry, fmt.Sprintf("c %d:", node.Major))
	})
}

func legacyEntries(nodes []api.Device) (entries []string) {
	for _, node := range nodes {
		if node.Minor == gpu.AnyMinor {
			entries = append(entries, fmt.Sprintf("c %d:* rwm", node.Major))
		} else {
			entries = append(entries, fmt.Sprintf("c %s rwm", node))
		}
	}
	return entries
}

// writeEach makes one write for each entry, as the kernel wants.
func writeEach(path string, entries []string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	for _, entry := range entries {
		if _, err := file.WriteString(entry); err != nil {
			return fmt.Errorf("%q: %w", entry, err)
		}
	}
	return nil
}

// leaveLegacyJob takes a process out of the v1 controllers that Slurm uses and systemd does not.
func leaveLegacyJob(pid int) error {
	if !process.CgroupV1() {
		return nil
	}
	place, err := process.PlaceOf(pid)
	for controller, path := range map[string]string{"freezer": place.Freezer, "cpuset": place.CPUSet} {
		if strings.Contains(path, "/step_extern") {
			err = errors.Join(err, moveTo(filepath.Join(process.CgroupRoot, controller), pid))
		}
	}
	return err
}
