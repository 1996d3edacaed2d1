package report

import (
	"context"
	"maps"
	"runtime"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// zeroes lets a series exist before its first event, so that an alert can see it rise.
func zeroes[T comparable](keys ...T) map[T]int {
	counts := map[T]int{}
	for _, key := range keys {
		counts[key] = 0
	}
	return counts
}

// Metrics makes no scan of its own, so that their age shows whether the daemon still makes any.
func (r *Service) Metrics(ctx context.Context) api.Metrics {
	s := r.Engine.Snapshot()
	claims, _ := r.Jobs.Claims(ctx, &s.State)
	status := r.Brief(s, claims...)
	outcomes, decisionTime := r.Logins.Counts()
	m := api.Metrics{
		Version: api.ReportVersion, Goroutines: runtime.NumGoroutine(), DecisionTime: decisionTime,
		QueueLength: len(status.Queue), Problems: len(status.Problems),
		ScanAgeSeconds: time.Since(s.Holders.At).Seconds(),
		Logins:         zeroes(api.Exempt, api.Confined, api.Booked, api.Adopted, api.Refused),
		Kills:          zeroes("SIGTERM", "SIGKILL"),
		GPUs: zeroes(api.GPUFree, api.GPUHeld, api.GPUClaimed, api.GPUPending, api.GPUMaintenance, api.GPUUnmanaged,
			api.GPUStuck, api.GPUAssigned, api.GPUUnavailable),
		Strays: zeroes(api.Overrun, api.Container, api.Stray),
	}
	maps.Copy(m.Logins, outcomes)
	maps.Copy(m.Kills, s.Signals)
	counted := map[int]bool{}
	for _, g := range status.GPUs {
		m.GPUs[g.State]++
		for _, holder := range g.Holders {
			if holder.Standing.Unclaimed() && !counted[holder.PID] {
				counted[holder.PID] = true
				m.Strays[holder.Standing]++
			}
		}
	}
	return m
}
