package daemon

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// counts is what has happened since the daemon started.
type counts struct {
	mu           sync.Mutex
	logins       map[api.Outcome]int
	kills        map[string]int
	decisionTime api.Histogram
}

// zeroes lets a series exist before its first event, so that an alert can see it rise.
func zeroes[T comparable](keys ...T) map[T]int {
	counts := map[T]int{}
	for _, key := range keys {
		counts[key] = 0
	}
	return counts
}

func newCounts() *counts {
	bounds := []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5}
	return &counts{
		logins: zeroes(api.Exempt, api.Confined, api.Booked, api.Adopted, api.Refused), kills: zeroes("SIGTERM", "SIGKILL"),
		decisionTime: api.Histogram{Bounds: bounds, Counts: make([]int, len(bounds))},
	}
}

func (c *counts) login(decision api.Decision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.logins[decision.Placement.Outcome]++
	c.decisionTime.Count++
	c.decisionTime.Sum += decision.Took.Seconds()
	for i, bound := range c.decisionTime.Bounds {
		if decision.Took.Seconds() <= bound {
			c.decisionTime.Counts[i]++
		}
	}
}

func (c *counts) kill(kills []api.Kill) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, kill := range kills {
		c.kills[kill.Signal]++
	}
}

// metrics makes no scan of its own, so that their age shows whether the daemon still makes any.
func (d *daemon) metrics(ctx context.Context) api.Metrics {
	v := d.view.Load()
	jobs, _ := d.jobClaims(ctx, v)
	status := d.briefStatus(v, jobs...)
	m := api.Metrics{
		Version: api.ReportVersion, Goroutines: runtime.NumGoroutine(), QueueLength: len(status.Queue), Problems: len(status.Problems), ScanAgeSeconds: time.Since(d.seen.Load().at).Seconds(),
		GPUs:   zeroes(api.GPUFree, api.GPUHeld, api.GPUClaimed, api.GPUPending, api.GPUMaintenance, api.GPUUnmanaged, api.GPUStuck),
		Strays: zeroes(api.Overrun, api.Container, api.Stray),
	}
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
	d.counts.mu.Lock()
	defer d.counts.mu.Unlock()
	m.Logins, m.Kills, m.DecisionTime = maps.Clone(d.counts.logins), maps.Clone(d.counts.kills), d.counts.decisionTime
	m.DecisionTime.Counts = slices.Clone(m.DecisionTime.Counts)
	return m
}
