package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// Job is a job with the way to its stepd.
type Job struct {
	api.Job
	Stepd  int // its extern step's, which is under the job's device filter
	socket string
	node   string
	extern bool // else the socket and the stepd are those of another step, and the job cannot be joined
}

// Jobs is a node's jobs, newest first.
type Jobs []Job

// Public returns the jobs as the API shows them.
func (jobs Jobs) Public() []api.Job {
	public := []api.Job{}
	for _, job := range jobs {
		public = append(public, job.Job)
	}
	return public
}

// Get returns one of the jobs.
func (jobs Jobs) Get(id api.JobID) Job {
	return jobs[slices.IndexFunc(jobs, func(job Job) bool { return job.ID == id })]
}

// Finder finds jobs by their stepds' sockets. It remembers whose each is, so that
// a login asks only its own user's stepds. The zero value is ready to use.
type Finder struct {
	mu     sync.Mutex
	owners map[Job]api.UID // the key has the socket's time: a requeued job keeps its number
}

// mute stands for the owner of a stepd that has never answered. No login waits for that one again until it has.
const mute = ^api.UID(0)

// NoOwner is a user without jobs. For that one, Find asks only the stepds whose owners it does not know.
const NoOwner = mute - 1

// Find returns a user's jobs on the node, or everyone's for root. It leaves out those whose
// stepd is gone, and returns the numbers of those whose stepd did not answer by ctx's deadline.
func (f *Finder) Find(ctx context.Context, node *Node, uid api.UID) (jobs Jobs, silent []api.JobID, err error) {
	candidates, err := node.sockets()
	if err != nil {
		return nil, nil, fmt.Errorf("the node's jobs cannot be listed: %w", err)
	}
	answers := f.recall(candidates)
	errs := make([]error, len(candidates))
	var asking sync.WaitGroup
	for i, job := range answers {
		if job.UID == mute {
			errs[i] = errSilent
		} else if uid == 0 || job.UID == 0 || job.UID == uid {
			asking.Go(func() { errs[i] = f.ask(ctx, candidates[i], &answers[i]) })
		}
	}
	asking.Wait()

	for i, job := range answers {
		switch {
		case errors.Is(errs[i], errSilent):
			silent = append(silent, job.ID)
		case errs[i] == nil && (uid == 0 || job.UID == uid):
			jobs = append(jobs, job)
		}
	}
	slices.SortFunc(jobs, func(a, b Job) int { return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(b.ID, a.ID)) })
	return jobs, silent, nil
}

// recall returns the candidates with the owners that are known, and forgets all other jobs.
func (f *Finder) recall(candidates []Job) []Job {
	f.mu.Lock()
	defer f.mu.Unlock()
	owners, jobs := map[Job]api.UID{}, slices.Clone(candidates)
	for i, candidate := range candidates {
		jobs[i].UID, owners[candidate] = f.owners[candidate], f.owners[candidate]
	}
	f.owners = owners
	return jobs
}

// remember returns the owner that it had before.
func (f *Finder) remember(candidate Job, owner api.UID) (before api.UID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if before = f.owners[candidate]; owner != mute || before == 0 {
		f.owners[candidate] = owner
	}
	return before
}

// ask queries a stepd. If that has never answered, one question stays open with it.
func (f *Finder) ask(ctx context.Context, candidate Job, job *Job) error {
	err := job.query(ctx)
	switch {
	case job.UID != 0:
		f.remember(candidate, job.UID)
	case errors.Is(err, errSilent) && f.remember(candidate, mute) == 0:
		go func(late Job) {
			_ = late.query(context.Background()) // it ends with the stepd, and then the owner is unknown again
			f.remember(candidate, late.UID)
		}(candidate)
	}
	return err
}

// query fills in the job's owner and state.
func (j *Job) query(ctx context.Context) error {
	stepd, err := dialStepd(ctx, j.socket)
	if err != nil {
		return err
	}
	defer stepd.close()
	owner, err := stepd.owner()
	if err != nil {
		return err
	}
	j.UID, j.Stepd = owner, stepd.pid
	if j.State, _, err = stepd.state(); j.State == api.Running && !j.extern {
		j.State = api.NoExternStep
	}
	return err
}

// state returns the job's state and, if it is running, its cgroups.
func (s *stepd) state() (api.JobState, jobCgroups, error) {
	state, err := s.ask(requestState)
	switch {
	case err != nil:
		return "", nil, err
	case state < stateRunning: // the device filter may not be attached yet
		return api.Starting, nil, nil
	case state > stateRunning:
		return api.Ending, nil, nil
	}
	cgroups, err := cgroupsOfJob(s.pid)
	if err == nil && cgroups.frozen() {
		return api.Suspended, nil, nil
	}
	return api.Running, cgroups, err
}
