// Package probe asks the kernel which GPUs a cgroup's processes may open. The kernel tells only a process itself
// what its device filter allows, so a child joins that cgroup to ask, and ends at once.
package probe

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// Command is the subcommand that runs Child.
const Command = "probe"

const timeout = 4 * time.Second // the cgroup may be frozen

// Cgroup returns the GPUs that a process in a cgroup may open.
func Cgroup(ctx context.Context, inventory gpu.Inventory, dir string) (api.Indexes, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var nodes []string
	for _, card := range inventory.Cards {
		nodes = append(nodes, nodeFor(card, card.Device), nodeFor(card, cmp.Or(card.Part.CardDevice, card.Device)))
	}
	child := exec.CommandContext(ctx, "/proc/self/exe", append([]string{Command, dir}, nodes...)...)
	child.Env = []string{"GOMAXPROCS=1"}
	out, err := child.CombinedOutput()
	answers := strings.Fields(string(out))
	if err != nil || len(answers) != len(nodes) {
		said := api.Text(strings.TrimSpace(string(out)))
		return nil, fmt.Errorf("the kernel could not be asked: %v %s", err, said) //nolint:errorlint // it may be nil
	}
	open := api.Indexes{}
	for i, card := range inventory.Cards {
		if answers[2*i] == "open" && answers[2*i+1] == "open" { // a part needs its own node and its card's
			open = append(open, card.Index)
		}
	}
	return open, nil
}

// nodeFor returns the private node for one of a card's devices. One that is open to all has only its node in /dev.
func nodeFor(card gpu.Card, device api.Device) string {
	node := filepath.Join(api.ProbeDir, device.String())
	if _, there := gpu.DeviceAt(node); there {
		return node
	}
	card.Device = device
	return card.Path()
}

// Slice returns the GPUs that a user's slice lets its processes open, or none if it has no processes.
// It is not safe for concurrent use.
func Slice(ctx context.Context, inventory gpu.Inventory, uid api.UID) (api.Indexes, error) {
	present := func() bool { return slices.Contains(gate.Present(), uid) }
	if !present() {
		return nil, nil
	}
	// No process can join a slice itself, and its scopes have filters of their own.
	dir := filepath.Join(process.DevicesTree(), "user.slice", process.SliceOf(uid), "sessiond-probe")
	_ = os.Remove(dir) // a crash may have left one, which on cgroup v1 has the list of that time
	var open api.Indexes
	err := os.Mkdir(dir, 0o755)
	if err == nil {
		open, err = Cgroup(ctx, inventory, dir)
		_ = os.Remove(dir) // or systemd does, with the slice
	}
	if err != nil && !present() {
		return nil, nil
	}
	return open, err
}

// Child joins a cgroup, and prints "open" or "closed" for each node.
func Child(cgroup string, nodes []string) error {
	if err := os.WriteFile(filepath.Join(cgroup, "cgroup.procs"), []byte("0"), 0); err != nil {
		return err
	}
	for _, node := range nodes {
		if api.Filtered(unix.AT_FDCWD, node) {
			fmt.Println("closed")
		} else {
			fmt.Println("open")
		}
	}
	return nil
}
