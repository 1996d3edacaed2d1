package gpu

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// query has nvidia-smi print a line for each GPU: its PCI address, and the fields. A stuck GPU can hang it
// past ctx's end, which is why it is another process that calls the driver.
func query(ctx context.Context, fields string) (string, error) {
	return runSMI(ctx, "--query-gpu=pci.bus_id,"+fields, asCSV)
}

const asCSV = "--format=csv,noheader,nounits"

func runSMI(ctx context.Context, args ...string) (string, error) {
	smi := exec.CommandContext(ctx, "nvidia-smi", args...)
	smi.WaitDelay = time.Second
	out, err := smi.Output()
	return string(out), err
}

// ReadLoads returns each NVIDIA card's memory and load, by PCI address.
func ReadLoads(ctx context.Context) (map[string]api.Load, error) {
	csv, err := query(ctx, "memory.used,memory.total,utilization.gpu")
	return parseLoads(csv), err // one failing GPU leaves the others' lines
}

func parseLoads(csv string) map[string]api.Load {
	loads := map[string]api.Load{}
	for line := range strings.Lines(csv) {
		if fields := strings.Split(line, ","); len(fields) == 4 {
			loads[kernelBus(strings.TrimSpace(fields[0]))] = api.Load{
				MemoryUsedMiB: figure(fields[1]), MemoryTotalMiB: figure(fields[2]), Percent: figure(fields[3]),
			}
		}
	}
	return loads
}

func (nvidia) loads(ctx context.Context, cards []Card) (map[string]api.Load, error) {
	loads, err := ReadLoads(ctx)
	if slices.ContainsFunc(cards, Card.IsMIG) {
		report, reportErr := readReport(ctx)
		maps.Copy(loads, report.loads())
		err = errors.Join(err, reportErr)
	}
	return loads, err
}

func (nvidia) clients(ctx context.Context, cards []Card) (map[Client]int, error) {
	if slices.ContainsFunc(cards, Card.IsMIG) {
		report, err := readReport(ctx)
		return report.clients(), err
	}
	csv, err := runSMI(ctx, "--query-compute-apps=gpu_bus_id,pid,used_gpu_memory", asCSV)
	memory := map[Client]int{}
	for line := range strings.Lines(csv) {
		if fields := strings.Split(line, ","); len(fields) == 3 {
			if pid, mib := figure(fields[1]), figure(fields[2]); pid != nil && mib != nil {
				memory[Client{kernelBus(strings.TrimSpace(fields[0])), *pid}] += *mib
			}
		}
	}
	return memory, err
}

// figure is nil for "[N/A]" and the like.
func figure(text string) *int {
	if number, err := strconv.Atoi(strings.TrimSpace(text)); err == nil {
		return &number
	}
	return nil
}

// Displays returns the managed cards that drive a screen now, by the kernel's word or by nvidia-smi's.
// The kernel knows only where nvidia-drm sets modes.
func (inv Inventory) Displays(ctx context.Context, root fs.FS) (cards []Card) {
	active := map[string]bool{}
	smi, _ := query(ctx, "display_active") // without it, the kernel's word must do
	for line := range strings.Lines(smi) {
		bus, state, _ := strings.Cut(strings.TrimSpace(line), ", ")
		active[kernelBus(bus)] = state == "Enabled"
	}
	for _, card := range inv.Select(true) {
		for _, node := range card.DRM {
			connectors, _ := fs.Glob(root, "sys/dev/char/"+node.String()+"/*/enabled") // fails only for a bad pattern
			for _, connector := range connectors {
				state, _ := fs.ReadFile(root, connector)
				active[card.Bus] = active[card.Bus] || string(state) == "enabled\n"
			}
		}
		if active[card.Bus] {
			cards = append(cards, card)
		}
	}
	return cards
}
