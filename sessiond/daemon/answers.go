package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

// answers are what the driver, slurmctld and the kernel last said. No login waits for any of them.
type answers struct {
	loads   slow[map[string]api.Load]
	endings slow[map[api.JobID]time.Time]

	mu      sync.Mutex
	jobGPUs map[slurm.Job]api.Indexes // a job's do not change
}

const (
	slowFresh    = 2 * time.Second  // how long an answer serves
	slowPatience = 2 * time.Second  // how long after the question anyone waits for it
	slowTimeout  = 10 * time.Second // when the child that asks is killed
)

// slow is the answer to a question that may hang. However many want it, it is asked once at a time.
type slow[T any] struct {
	mu       sync.Mutex
	asked    time.Time
	answered time.Time
	done     chan struct{} // not nil while the question is out
	value    T
}

// get returns the zero value if there is no recent answer.
func (s *slow[T]) get(ctx context.Context, ask func(context.Context) T) (none T) {
	s.mu.Lock()
	if s.done == nil && time.Since(s.answered) > slowFresh {
		s.asked, s.done = time.Now(), make(chan struct{})
		go s.ask(context.WithoutCancel(ctx), ask)
	}
	done, left := s.done, slowPatience-time.Since(s.asked)
	s.mu.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-time.After(left):
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.answered) > slowTimeout {
		return none
	}
	return s.value
}

func (s *slow[T]) ask(ctx context.Context, ask func(context.Context) T) {
	ctx, cancel := context.WithTimeout(ctx, slowTimeout)
	defer cancel()
	value := ask(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.done)
	s.value, s.answered, s.done = value, time.Now(), nil
}

// jobClaim is a job, and the GPUs that the kernel lets it open.
type jobClaim struct {
	api.Job
	gpus api.Indexes
}

// jobClaims is complete unless some job's GPUs could not be found out.
func (d *daemon) jobClaims(ctx context.Context, v *view) (claims []jobClaim, complete bool) {
	if v.mode != policy.ModeSlurm {
		return nil, true
	}
	found := d.findJobs(ctx, v, 0)
	complete = found.err == nil && found.silent == nil && found.node.Conf.HasExternSteps()
	d.asked.mu.Lock()
	defer d.asked.mu.Unlock()
	known := map[slurm.Job]api.Indexes{}
	for _, job := range found.jobs {
		key := job
		key.State = ""
		gpus := d.asked.jobGPUs[key]
		// Only a running job is sure to have its filter, and to be there when the probe leaves.
		if place, err := process.PlaceOf(job.Stepd); gpus == nil && err == nil && job.State == api.Running && slurm.InJobCgroup(place) {
			gpus, _ = v.probe(ctx, place) // it is tried again next time
		}
		known[key], complete = gpus, complete && gpus != nil
		claims = append(claims, jobClaim{job.Job, gpus})
	}
	d.asked.jobGPUs = known
	return claims, complete
}
