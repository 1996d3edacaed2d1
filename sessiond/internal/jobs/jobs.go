// Package jobs is what the daemon knows of Slurm's jobs on this node.
package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/probe"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

// Registry finds jobs, and remembers what does not change about them. The zero value is ready to use.
type Registry struct {
	finder  slurm.Finder
	tracker slurm.Tracker

	mu        sync.Mutex
	gpus      map[slurm.Job]api.Indexes
	inventory string // that gpus are indexes of
}

// Found is a user's jobs, or why they are not known.
type Found struct {
	Node   *slurm.Node
	Jobs   slurm.Jobs
	Silent []api.JobID
	Err    error
}

// Own leaves out the other users' jobs, which root is shown.
func (f Found) Own(uid api.UID) []api.Job {
	return slices.DeleteFunc(f.Jobs.Public(), func(job api.Job) bool { return job.UID != uid })
}

// Node is this machine, as its slurmd has it.
func (r *Registry) Node(s *state.State) (*slurm.Node, error) {
	return r.tracker.Node(s.Policy.Slurm.Config, s.Policy.Slurm.NodeName, s.Inventory)
}

// Find returns a user's jobs, or everyone's for root. It takes at most a third of the time that ctx has left.
func (r *Registry) Find(ctx context.Context, s *state.State, uid api.UID) (found Found) {
	if s.Mode != policy.ModeSlurm {
		found.Err = errors.New("this machine's GPUs are booked, and not handed out by Slurm; " +
			"get one with: sessiond book")
	} else if s.NoPolicy {
		found.Err = errors.New("the administrator's policy file has an error")
	} else if found.Node, found.Err = r.Node(s); found.Err == nil {
		ctx, cancel := slow.Share(ctx, 3)
		defer cancel()
		found.Jobs, found.Silent, found.Err = r.finder.Find(ctx, found.Node, uid)
	}
	return found
}

// MeetNew learns whose the new jobs are, so that no login is the first to find one's stepd silent.
// On cgroup v1 this is also how the tracker learns which GPUs slurmd knew when it started.
func (r *Registry) MeetNew(ctx context.Context, s *state.State) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	r.Find(ctx, s, slurm.NoOwner)
}

// Claim is a job, and the GPUs that the kernel lets it open.
type Claim struct {
	api.Job
	GPUs api.Indexes
}

// Claims is complete unless some job's GPUs could not be found out.
func (r *Registry) Claims(ctx context.Context, s *state.State) (claims []Claim, complete bool) {
	if s.Mode != policy.ModeSlurm {
		return nil, true
	}
	found := r.Find(ctx, s, 0)
	claims, complete = r.claimsOf(found.Jobs, s, func(job slurm.Job) api.Indexes {
		// Only a running job is sure to have its filter, and to be there when the probe leaves.
		place, err := process.PlaceOf(job.Stepd)
		if err != nil || job.State != api.Running || !slurm.InJobCgroup(place) {
			return nil
		}
		gpus, _ := probe.Cgroup(ctx, s.Inventory, place.DevicesDir()) // it is tried again next time
		return gpus
	})
	return claims, complete && found.Err == nil && found.Silent == nil && found.Node.Conf.HasExternSteps()
}

// claimsOf asks once for each job, and again if the inventory changes. ask returns nil if it could not tell.
func (r *Registry) claimsOf(
	jobs slurm.Jobs, s *state.State, ask func(slurm.Job) api.Indexes,
) (_ []Claim, complete bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if inventory := fmt.Sprint(s.Inventory.GPUs()); inventory != r.inventory {
		r.gpus, r.inventory = nil, inventory
	}
	var claims []Claim
	known, complete := map[slurm.Job]api.Indexes{}, s.InventoryErr == nil
	for _, job := range jobs {
		key := job
		key.State = ""
		if known[key] = r.gpus[key]; known[key] == nil {
			known[key] = ask(job)
		}
		claims, complete = append(claims, Claim{job.Job, known[key]}), complete && known[key] != nil
	}
	r.gpus = known
	return claims, complete
}
