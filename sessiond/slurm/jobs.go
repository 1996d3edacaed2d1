package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// Job is a job with the way to its stepd.
type Job struct {
	api.Job
	Stepd  int // its extern step's, which is under the job's device filter
	socket string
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

// A node's name can hold underscores and dots; 4294967292 is the extern step.
var externSocket = regexp.MustCompile(`^(.+)_(\d+)\.4294967292(?:\.\d+)?$`)

// Find returns a user's jobs on the node, or everyone's for root. It leaves out those whose
// stepd is gone, and returns the numbers of those whose stepd did not answer by ctx's deadline.
func (f *Finder) Find(ctx context.Context, node *Node, uid api.UID) (jobs Jobs, silent []api.JobID, err error) {
	candidates, err := node.sockets()
	if err != nil {
		return nil, nil, fmt.Errorf("the node's jobs cannot be listed: %w", err)
	}
	f.mu.Lock()
	known := f.owners
	f.mu.Unlock()

	answers := slices.Clone(candidates)
	errs := make([]error, len(candidates))
	var asking sync.WaitGroup
	for i, candidate := range candidates {
		if answers[i].UID = known[candidate]; uid == 0 || answers[i].UID == 0 || answers[i].UID == uid {
			asking.Go(func() { errs[i] = answers[i].query(ctx) })
		}
	}
	asking.Wait()

	owners := map[Job]api.UID{}
	for i, job := range answers {
		owners[candidates[i]] = job.UID
		switch {
		case errors.Is(errs[i], errSilent):
			silent = append(silent, job.ID)
		case errs[i] == nil && (uid == 0 || job.UID == uid):
			jobs = append(jobs, job)
		}
	}
	f.mu.Lock()
	f.owners = owners
	f.mu.Unlock()

	slices.SortFunc(jobs, func(a, b Job) int { return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(b.ID, a.ID)) })
	return jobs, silent, nil
}

func (n *Node) sockets() (jobs []Job, err error) {
	entries, err := os.ReadDir(n.spoolDir)
	for _, entry := range entries {
		parts := externSocket.FindStringSubmatch(entry.Name())
		if parts == nil || n.named && parts[1] != n.Name {
			continue
		}
		id, idErr := api.ParseJobID(parts[2])
		if info, err := entry.Info(); err == nil && idErr == nil {
			jobs = append(jobs, Job{Job: api.Job{ID: id, Started: info.ModTime()}, socket: filepath.Join(n.spoolDir, entry.Name())})
		}
	}
	return jobs, err
}

// query fills in the job's owner and state.
func (j *Job) query(ctx context.Context) error {
	stepd, err := dialStepd(ctx, j.socket)
	if err != nil {
		return err
	}
	defer stepd.close()
	if j.UID, err = stepd.owner(); err != nil {
		return err
	}
	j.Stepd = stepd.pid
	j.State, _, err = stepd.state()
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
