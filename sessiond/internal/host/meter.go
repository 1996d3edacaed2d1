package host

import (
	"context"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// Meter is an engine.Meter.
type Meter struct{}

// Loads asks each vendor.
func (Meter) Loads(ctx context.Context, inventory gpu.Inventory) map[string]api.Load {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	loads, _ := inventory.Loads(ctx) // a GPU without a reading is never idle
	return loads
}
