package host

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/container"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
)

// FollowSlices looks after the slices that start without a login, as containers' and notebooks' do, until ctx ends.
func FollowSlices(ctx context.Context, e *engine.Engine, g *gate.Gate) {
	var lastProblem string
	for rest := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rest):
		}
		s := e.Snapshot()
		// The floor alone would keep such a user from the unmanaged GPUs, and an exempt one from all.
		if s.Policy.Enforce && slices.ContainsFunc(gate.Present(), func(uid api.UID) bool { return !g.Knows(uid) }) {
			_ = e.FindUsers(ctx) // fails only when ctx ends
		}
		bounded, cancel := context.WithTimeout(ctx, 20*time.Second)
		left, err := container.Expire(bounded, g, s.Inventory, s.Rules().Unclaimed)
		cancel()
		if rest = 5 * time.Second; left || err != nil {
			rest = time.Second
		}
		if err == nil {
			lastProblem = ""
		} else if err.Error() != lastProblem && ctx.Err() == nil {
			lastProblem = err.Error()
			slog.Error("containers may still have the GPUs of a job that has ended: " + lastProblem)
		}
	}
}
