package gpu

import (
	"context"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// ReadLoads asks nvidia-smi for each GPU's memory and load, by PCI address. A stuck GPU can hang it
// past ctx's end, which is why it is another process that calls the driver.
func ReadLoads(ctx context.Context) (map[string]api.Load, error) {
	smi := exec.CommandContext(ctx, "nvidia-smi", "--query-gpu=pci.bus_id,memory.used,memory.total,utilization.gpu", "--format=csv,noheader,nounits")
	smi.WaitDelay = time.Second
	out, err := smi.Output()
	return parseLoads(string(out)), err // one failing GPU leaves the others' lines
}

func parseLoads(csv string) map[string]api.Load {
	loads := map[string]api.Load{}
	for line := range strings.Lines(csv) {
		if fields := strings.Split(line, ","); len(fields) == 4 {
			loads[kernelBus(strings.TrimSpace(fields[0]))] = api.Load{MemoryUsedMiB: figure(fields[1]), MemoryTotalMiB: figure(fields[2]), Percent: figure(fields[3])}
		}
	}
	return loads
}

// figure is nil for "[N/A]" and the like.
func figure(text string) *int {
	if number, err := strconv.Atoi(strings.TrimSpace(text)); err == nil {
		return &number
	}
	return nil
}
