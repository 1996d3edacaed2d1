// Package report answers status, why, sessions and metrics from a snapshot. It changes nothing.
package report

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/host"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/jobs"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/logins"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// Service makes the reports.
type Service struct {
	Engine   *engine.Engine
	Jobs     *jobs.Registry
	Accounts *host.Accounts
	Logins   *logins.Service

	loads   slow.Recent[map[string]api.Load]
	memory  slow.Recent[map[gpu.Client]int]
	endings slow.Recent[map[api.JobID]time.Time]
}

// childTiming is for nvidia-smi and squeue.
var childTiming = slow.Timing{Fresh: 2 * time.Second, Patience: 2 * time.Second, Timeout: 10 * time.Second}

// Status is Brief with fresh holders, and with what the driver and slurmctld say in good time.
func (r *Service) Status(ctx context.Context) api.Status {
	inventory := r.Engine.Snapshot().Inventory
	var loads map[string]api.Load
	var memory map[gpu.Client]int
	var asking sync.WaitGroup
	asking.Go(func() {
		var err error
		if loads, err = r.loads.Get(childTiming, inventory.Loads); err != nil { // their columns are then empty
			slog.Debug("reading the loads: " + err.Error())
		}
	})
	asking.Go(func() { memory, _ = r.memory.Get(childTiming, inventory.ClientMemory) })
	looking, cancel := slow.Share(ctx, 3)
	defer cancel()
	s := r.Engine.Look(looking)
	claims, _ := r.Jobs.Claims(ctx, &s.State)
	status := r.Brief(s, claims...)
	r.describeJobs(s, status.GPUs)
	asking.Wait()
	for i, g := range status.GPUs {
		status.GPUs[i].Load = loads[g.Address()]
		for j, holder := range g.Holders {
			g.Holders[j].MemoryMiB = memory[gpu.Client{Address: g.Address(), PID: holder.PID}]
		}
	}
	return status
}

// describeJobs gives each job's claim its end and its user's name.
func (r *Service) describeJobs(s *state.Snapshot, gpus []api.GPUStatus) {
	var claims []*api.Claim
	var users []api.UID
	for _, g := range gpus {
		for i, claim := range g.Claims {
			if claim.Job != 0 {
				claims, users = append(claims, &g.Claims[i]), append(users, claim.UID)
			}
		}
	}
	if claims == nil {
		return
	}
	ends, _ := r.endings.Get(childTiming, func(ctx context.Context) (ends map[api.JobID]time.Time, _ error) {
		node, err := r.Jobs.Node(&s.State)
		if err == nil {
			ends, err = node.TimeLimits(ctx)
		}
		if err != nil {
			slog.Debug("squeue: " + err.Error())
		}
		return ends, err
	})
	accounts := r.Accounts.Recent(s.Policy.Exempt.Accounts, users)
	for _, claim := range claims {
		end, told := ends[claim.Job]
		claim.Until, claim.NoTimeLimit, claim.User = end, told && end.IsZero(), accounts[claim.UID].Name
	}
}

// Brief is the status without anything that takes long to find out.
func (r *Service) Brief(s *state.Snapshot, claims ...jobs.Claim) api.Status {
	status := api.Status{
		Version: api.ReportVersion, Mode: string(s.Mode), Time: time.Now().Truncate(time.Second),
		GPUs: []api.GPUStatus{}, Queue: s.DescribeAll(s.InForce().Queue()),
		Problems: problems(s), Warnings: append(warnings(s), r.slurmWarnings(s)...),
	}
	current := s.Current()
	for _, card := range s.Inventory.Cards {
		g := gpuStatus(card, s.ServicesOn(card), current, s.Holders.Verdicts, claims)
		if reason := s.Unavailable(card); reason != "" {
			status.Warnings = append(status.Warnings, fmt.Sprintf("GPU %d is unavailable: %s", card.Index, reason))
			if g.State == api.GPUFree {
				g.State = api.GPUUnavailable
			}
		}
		status.GPUs = append(status.GPUs, g)
	}
	return status
}

func gpuStatus(
	card gpu.Card, services []string, calendar booking.Calendar, verdicts []holders.Verdict, claims []jobs.Claim,
) api.GPUStatus {
	g := api.GPUStatus{GPU: card.GPU, Claims: []api.Claim{}, Holders: []api.Holder{}, Services: services}
	b, booked := calendar.On(booking.GPUOf(card.GPU))
	if booked {
		g.Claims = append(g.Claims, api.Claim{UID: b.UID, User: b.User, Booking: b.ID, Until: b.End})
	}
	for _, job := range claims {
		if card.Managed && slices.Contains(job.GPUs, card.Index) {
			g.Claims = append(g.Claims, api.Claim{UID: job.UID, Job: job.ID})
		}
	}
	for _, verdict := range verdicts {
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
	case services != nil:
		g.State = api.GPUAssigned
	case slices.ContainsFunc(g.Holders, func(h api.Holder) bool { return h.Standing != api.Service || h.Computes }):
		g.State = api.GPUHeld
	default:
		g.State = api.GPUFree
	}
	return g
}

func problems(s *state.Snapshot) []string {
	problems := append([]string{}, host.PolicyProblems(s.Config)...)
	if s.Policy.Enforce && !gate.FloorIsLaid() {
		problems = append(problems, "the systemd drop-in that closes the GPUs to users is missing ("+api.FloorFile+
			"); sessiond tries to write it again every 10 s")
	}
	return append(problems, s.Problems...)
}

func warnings(s *state.Snapshot) []string {
	warnings := append([]string{}, s.Warnings...)
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if !s.Policy.Enforce {
		warn("enforce = false: every GPU is open to all, and sessiond only logs what it would have done")
	}
	if unreadable := s.Holders.Unreadable; unreadable != nil {
		warn("process %d cannot be inspected, so it is not known whether it uses a GPU%s",
			unreadable[0], alsoTrueOf(len(unreadable)-1))
	}
	facts := s.Facts()
	if found := holders.Unexplained(s.Holders.Holders, facts); found != nil && s.Policy.Enforce &&
		!s.Policy.GPUs.AllowControl {
		warn("%s's process %d (%s) has /dev/nvidiactl open without a job or a booking, but has no GPU open%s",
			facts.Account(found[0].UID).Name, found[0].ID.PID, found[0].Name, alsoTrueOf(len(found)-1))
	}
	if i := slices.IndexFunc(s.Holders.Verdicts, isOwnerless); i >= 0 {
		warn(`container %.12s has no owner: root created it, or it was not created through the proxy on Docker's `+
			`socket. If it is a user's, run "sudo sessiond enable --docker", and have them create it again`,
			s.Holders.Verdicts[i].Container)
	}
	for _, b := range s.InForce().Bookings {
		if b.State == api.Queued || b.Nested {
			continue
		}
		for _, missing := range s.Missing(b.GPUs) {
			warn("%s's booking %d is for %s, which cannot be found now. The booking is kept in case it comes back",
				b.User, b.ID, missing.Phrase())
		}
	}
	return warnings
}

func alsoTrueOf(others int) string {
	if others == 0 {
		return ""
	}
	return fmt.Sprintf(" (the same is true of %d more)", others)
}

func isOwnerless(v holders.Verdict) bool { return v.Standing == api.Container }

func (r *Service) slurmWarnings(s *state.Snapshot) (warnings []string) {
	if s.Mode != policy.ModeSlurm {
		return nil
	}
	if slices.ContainsFunc(s.Calendar.Bookings, func(b booking.Booking) bool { return b.End.After(s.Now) }) {
		warnings = append(warnings, `there are bookings, but they are ignored while the mode is "slurm"`)
	}
	node, err := r.Jobs.Node(&s.State)
	if err == nil {
		err = node.Obstacle(s.Inventory)
	}
	if err != nil {
		return append(warnings, "no login can join a job: "+err.Error())
	}
	return warnings
}

// Summary is the daemon's state in a few words.
func Summary(s *state.Snapshot) string {
	if s.NoPolicy {
		return "Bad policy file; the GPUs are closed"
	}
	return fmt.Sprintf("Managing %d of %d GPUs", len(s.Inventory.Select(true)), len(s.Inventory.Cards))
}
