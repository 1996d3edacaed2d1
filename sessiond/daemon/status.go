package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// status is briefStatus with fresh holders, and with what the driver and slurmctld say in good time.
func (d *daemon) status(ctx context.Context) api.Status {
	v := d.view.Load()
	var loads map[string]api.Load
	var ends map[api.JobID]time.Time
	var asking sync.WaitGroup
	asking.Go(func() { loads = d.asked.loads.get(ctx, d.readLoads) })
	d.lookAgain(ctx)
	jobs, _ := d.jobClaims(ctx, v)
	status := d.briefStatus(v, jobs...)
	if slices.ContainsFunc(status.GPUs, func(g api.GPUStatus) bool { return len(g.Claims) > 0 && g.Claims[0].Job != 0 }) {
		ends = d.asked.endings.get(ctx, d.readEndings)
	}
	asking.Wait()
	for i, g := range status.GPUs {
		status.GPUs[i].Load = loads[g.Bus]
		for j, claim := range g.Claims {
			if claim.Job != 0 {
				g.Claims[j].Until = ends[claim.Job]
				g.Claims[j].User, _ = claim.UID.LookUp(ctx) // a number will do
			}
		}
	}
	return status
}

func (d *daemon) readLoads(ctx context.Context) map[string]api.Load {
	loads, err := gpu.ReadLoads(ctx)
	if err != nil {
		d.log.debugf("nvidia-smi: %v", err)
	}
	return loads
}

func (d *daemon) readEndings(ctx context.Context) (ends map[api.JobID]time.Time) {
	node, err := d.node(d.view.Load())
	if err == nil {
		ends, err = node.EndTimes(ctx)
	}
	if err != nil {
		d.log.debugf("squeue: %v", err)
	}
	return ends
}

// briefStatus is what the daemon knows without asking anyone.
func (d *daemon) briefStatus(v *view, jobs ...jobClaim) api.Status {
	status := api.Status{
		Version: api.ReportVersion, Mode: string(v.mode), Time: time.Now().Truncate(time.Second),
		GPUs: []api.GPUStatus{}, Queue: d.describeAll(v, v.inForce().Queue()),
	}
	seen := d.seen.Load()
	for _, card := range v.inventory.Cards {
		status.GPUs = append(status.GPUs, v.gpuStatus(card, seen, jobs))
	}
	status.Problems, status.Warnings = d.diagnose(v, seen)
	return status
}

func (v *view) gpuStatus(card gpu.Card, seen *sighting, jobs []jobClaim) api.GPUStatus {
	g := api.GPUStatus{GPU: card.GPU, Claims: []api.Claim{}, Holders: []api.Holder{}}
	b, booked := v.inForce().On(booking.GPUOf(card.GPU))
	if booked {
		g.Claims = append(g.Claims, api.Claim{UID: b.UID, User: b.User, Booking: b.ID, Until: b.End})
	}
	for _, job := range jobs {
		if card.Managed && slices.Contains(job.gpus, card.Index) {
			g.Claims = append(g.Claims, api.Claim{UID: job.UID, Job: job.ID})
		}
	}
	for _, verdict := range seen.verdicts {
		if verdict.GPU != card.Index {
			continue
		}
		g.Holders = append(g.Holders, verdict.Holder)
		// A job without an extern step shows only by its processes.
		if verdict.Job != 0 && !slices.ContainsFunc(g.Claims, func(c api.Claim) bool { return c.Job == verdict.Job }) {
			g.Claims = append(g.Claims, api.Claim{UID: verdict.UID, Job: verdict.Job})
		}
	}
	switch {
	case slices.ContainsFunc(g.Holders, func(h api.Holder) bool { return h.Stage == api.Stuck }):
		g.State = api.GPUStuck
	case !card.Managed:
		g.State = api.GPUUnmanaged
	case b.Maintenance:
		g.State = api.GPUMaintenance
	case b.State == api.Pending:
		g.State = api.GPUPending
	case len(g.Claims) > 0:
		g.State = api.GPUClaimed
	case slices.ContainsFunc(g.Holders, func(h api.Holder) bool { return h.Standing != api.Service }):
		g.State = api.GPUHeld
	default:
		g.State = api.GPUFree
	}
	return g
}

func (d *daemon) diagnose(v *view, seen *sighting) (problems, warnings []string) {
	h := d.health.Load()
	problems, warnings = append([]string{}, h.problems...), append([]string{}, h.warnings...)
	if v.policyErr != nil {
		problems = slices.Concat(strings.Split(v.policyErr.Error(), "\n"), []string{v.policyInForce()}, problems)
	}
	if !v.policy.Enforce {
		warnings = append(warnings, "enforce = false: every GPU is open to all, and what would be done is only logged")
	} else if !gate.FloorIsLaid() {
		problems = append(problems, "the floor is missing; lay it with: sudo sessiond enable")
	}
	if v.saveErr != nil {
		problems = append(problems, v.saveErr.Error())
	}
	if seen.laterErr != nil && v.inventoryErr == nil {
		problems = append(problems, "the GPUs' holders cannot be found: "+seen.laterErr.Error())
	}
	if unreadable := seen.findings.Unreadable; unreadable != nil {
		warnings = append(warnings, fmt.Sprintf("it is not known whether process %d holds a GPU, since it cannot be read; there are %d such", unreadable[0], len(unreadable)))
	}
	for _, b := range v.inForce().Bookings {
		if missing := len(b.GPUs) - len(v.cardsOf(b.GPUs)); missing > 0 {
			warnings = append(warnings, fmt.Sprintf("%d of the GPUs of booking %d are not there; it is kept for when they are", missing, b.ID))
		}
	}
	if v.mode == policy.ModeSlurm {
		warnings = append(warnings, d.slurmWarnings(v)...)
	}
	return problems, warnings
}

func (d *daemon) slurmWarnings(v *view) (warnings []string) {
	if v.calendar.Select(func(b booking.Booking) bool { return b.End.After(time.Now()) }) != nil {
		warnings = append(warnings, `there are bookings, which count for nothing while the mode is "slurm"`)
	}
	node, err := d.node(v)
	if err == nil {
		err = node.Obstacle(v.inventory)
	}
	if err != nil {
		return append(warnings, "no login can join a job: "+err.Error())
	}
	return warnings
}
