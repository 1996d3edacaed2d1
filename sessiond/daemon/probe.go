package daemon

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// The kernel tells only a process itself what its device filter allows. To ask for another,
// the daemon sends a child into that one's cgroup, which leaves again at once.

// ProbeCommand is the subcommand that runs Probe.
const ProbeCommand = "probe"

const probeTimeout = 4 * time.Second // the cgroup may be frozen

// probe returns the GPUs that a process in place may open.
func (v *view) probe(ctx context.Context, place process.Place) (api.Indexes, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	args := []string{ProbeCommand, place.DevicesDir()}
	for _, card := range v.inventory.Cards {
		if card.Managed {
			args = append(args, filepath.Join(api.ProbeDir, card.Device.String()))
		} else {
			args = append(args, card.Path())
		}
	}
	child := exec.CommandContext(ctx, "/proc/self/exe", args...)
	child.Env = []string{"GOMAXPROCS=1"}
	out, err := child.CombinedOutput()
	answers := strings.Fields(string(out))
	if err != nil || len(answers) != len(v.inventory.Cards) {
		return nil, fmt.Errorf("the kernel could not be asked: %v %s", err, api.Text(strings.TrimSpace(string(out)))) //nolint:errorlint // it may be nil
	}
	open := api.Indexes{}
	for index, answer := range answers {
		if answer == "open" {
			open = append(open, index)
		}
	}
	return open, nil
}

// Probe joins a cgroup, and prints "open" or "closed" for each node.
func Probe(cgroup string, nodes []string) error {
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
