package gate

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// MakeProbeNodes fills api.ProbeDir for the managed cards. The module cannot: a filter refuses mknod too.
func MakeProbeNodes(managed []gpu.Card) error { return MakeProbeNodesBeside(managed, nil) }

// MakeProbeNodesBeside leaves out the nodes that a managed part shares with an unmanaged one, which are open to all.
func MakeProbeNodesBeside(managed, unmanaged []gpu.Card) error {
	if err := os.MkdirAll(filepath.Dir(api.ProbeDir), 0o700); err != nil {
		return err
	}
	if err := os.MkdirAll(api.ProbeDir, 0o755); err != nil {
		return err
	}
	open := gpu.NeededBy(unmanaged)
	wanted := slices.DeleteFunc(append(gpu.NeededBy(managed), api.Canary), func(node api.Device) bool {
		return slices.Contains(open, node)
	})
	entries, err := os.ReadDir(api.ProbeDir)
	for _, entry := range entries {
		path := filepath.Join(api.ProbeDir, entry.Name())
		// A restored backup may have turned a node into a plain file.
		device, ok := gpu.DeviceAt(path)
		if !ok || device.String() != entry.Name() || !slices.Contains(wanted, device) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	for _, device := range wanted {
		err = errors.Join(err, gpu.MakeNode(filepath.Join(api.ProbeDir, device.String()), device, 0o666, 0, 0))
	}
	return err
}
