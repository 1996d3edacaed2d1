package api

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// StateDir holds what must outlive the daemon and a reboot.
const StateDir = "/var/lib/sessiond"

// ProbeDir holds a node for each device that a login without a claim must not open.
// Its parent is closed to all but root.
const ProbeDir = StateDir + "/probe/nodes"

// FloorFile is the drop-in that closes the GPUs on users' slices.
const FloorFile = "/etc/systemd/system/user-.slice.d/10-sessiond.conf"

// Device is the number of a character device.
type Device struct {
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
}

func (d Device) String() string { return fmt.Sprintf("%d:%d", d.Major, d.Minor) }

// ParseDevice reads "MAJOR:MINOR".
func ParseDevice(text string) (d Device, err error) {
	if _, err := fmt.Sscanf(text, "%d:%d", &d.Major, &d.Minor); err != nil {
		return d, fmt.Errorf("%q is not a device number", text)
	}
	return d, nil
}

// Canary is the last number that a GPU can have. It is always probed, so that a
// missing filter shows even before the driver is loaded.
var Canary = Device{Major: 195, Minor: 247}

// Probe asks the kernel which of the devices in dir this process may open.
func Probe(dir string) ([]Device, error) {
	nodes, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer nodes.Close()
	names, err := nodes.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	filtered := map[string]bool{}
	for _, name := range names {
		// access(2) uses the real uid, which under atd cannot pass the parent directory.
		filtered[name] = Filtered(int(nodes.Fd()), name)
	}
	return OpenAmong(dir, filtered)
}

// OpenAmong is the result of Probe, given what Filtered says of each node in dir.
func OpenAmong(dir string, filtered map[string]bool) ([]Device, error) {
	if _, probed := filtered[Canary.String()]; !probed {
		return nil, fmt.Errorf("the device files in %s are missing", dir)
	}
	open := []Device{}
	for _, name := range slices.Sorted(maps.Keys(filtered)) {
		device, err := ParseDevice(name)
		if err != nil {
			return nil, err
		}
		if !filtered[name] {
			open = append(open, device)
		}
	}
	return open, nil
}

// Filtered reports whether a device filter keeps this process from a node. It never
// reaches the driver. Only EPERM is the filter's answer; any other error proves nothing.
func Filtered(dirfd int, node string) bool {
	return errors.Is(unix.Faccessat(dirfd, node, unix.R_OK, 0), unix.EPERM) &&
		errors.Is(unix.Faccessat(dirfd, node, unix.W_OK, 0), unix.EPERM)
}
