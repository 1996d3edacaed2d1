package policy

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// NoJobs is a phrase of pam_slurm_adopt's, which sites' scripts match.
const NoJobs = "you have no active jobs on this node"

// AdviceGetGPU is for a login that has no job to enter.
const AdviceGetGPU = "To get one: srun --gres=gpu:1 --pty bash"

const (
	adviceAttach  = "To enter your job: sessiond attach"
	advicePick    = `To see your jobs: "sessiond job list". To enter one: "sessiond attach JOB".`
	adviceStayOut = "To keep your next logins out of your jobs: sessiond job use none"
)

// Facts is what is known of a user who is not exempt.
type Facts struct {
	Jobs      []api.Job // theirs on this node, newest first
	LookupErr error     // why their jobs are not known
	Choice    api.Choice
	// Source returns the job that the connection came from, or 0.
	// It asks another node, so it is called only if it would decide.
	Source func() api.JobID
}

// Decide places a login of a service that may join jobs.
func (p Policy) Decide(f Facts) api.Placement {
	if f.LookupErr != nil {
		return p.Slurm.LookupFailure.place(f.LookupErr.Error())
	}
	running := runningJobs(f.Jobs)
	if len(running) == 0 {
		return p.withoutJob(f.Jobs)
	}
	choice := f.Choice
	if choice == api.ChooseNone && !p.MayStayOut() {
		choice = api.NoChoice
	}
	switch {
	case slices.Contains(running, choice.Job()):
		return p.adopt(choice.Job())
	case choice == api.ChooseNone:
		return Confine.place(`you chose "sessiond job use none"`, adviceAttach)
	case choice != api.ChooseAuto && p.Slurm.Adopt == OnRequest:
		return Confine.place("on this node, a login joins a job only on request", adviceAttach)
	case len(running) == 1:
		return p.adopt(running[0])
	}
	if source := f.Source(); slices.Contains(running, source) {
		return p.adopt(source)
	}
	if p.Slurm.SeveralJobs == Newest {
		return p.adopt(running[0])
	}
	return p.Slurm.SeveralJobs.place("you have several jobs on this node, and have not chosen one", advicePick)
}

// AdoptionFailed places a login whose job could not be joined.
func (p Policy) AdoptionFailed(job api.JobID, cause error) api.Placement {
	return p.Slurm.AdoptFailure.place(fmt.Sprintf("it cannot join job %d: %v", job, cause))
}

// MayStayOut reports whether users may keep their logins out of their jobs. Where only a job
// admits a login, it may not: the login would outlast the job.
func (p Policy) MayStayOut() bool { return p.Login.WithoutJob != Deny || p.Slurm.Adopt == OnRequest }

// JobToAttach picks the job for "sessiond attach". Asking is itself the request that on-request waits for.
func (p Policy) JobToAttach(wanted api.JobID, jobs []api.Job, choice api.Choice) (api.JobID, error) {
	running := runningJobs(jobs)
	switch {
	case wanted != 0:
		return wanted, CheckRunning(wanted, jobs)
	case len(jobs) == 0:
		return 0, fmt.Errorf("%s. Start one with: srun --gres=gpu:1 --pty bash", NoJobs)
	case len(running) == 0:
		return 0, errors.New(p.withoutJob(jobs).Reason)
	case slices.Contains(running, choice.Job()):
		return choice.Job(), nil
	case len(running) == 1 || p.Slurm.SeveralJobs == Newest:
		return running[0], nil
	}
	return 0, fmt.Errorf("you have several jobs on this node: %v. Choose one: sessiond attach JOB", running)
}

// CheckRunning says why a job, unless it is one of jobs and running, cannot be joined.
func CheckRunning(id api.JobID, jobs []api.Job) error {
	i := slices.IndexFunc(jobs, func(job api.Job) bool { return job.ID == id })
	switch {
	case i < 0:
		return fmt.Errorf("you have no job %d running on this node. To see your jobs: sessiond job list", id)
	case jobs[i].State != api.Running:
		return errors.New(jobs[i].Obstacle())
	}
	return nil
}

func (p Policy) withoutJob(jobs []api.Job) api.Placement {
	if len(jobs) > 0 {
		return p.Login.WithoutJob.place(fmt.Sprintf("%s (%s)", NoJobs, jobs[0].Obstacle()))
	}
	return p.Login.WithoutJob.place(NoJobs, AdviceGetGPU)
}

func (p Policy) adopt(job api.JobID) api.Placement {
	placement := api.Placement{Outcome: api.Adopted, Job: job}
	if p.MayStayOut() {
		placement.Notes = []string{adviceStayOut}
	}
	return placement
}

// place gives advice only to a login that gets a shell to follow it in.
func (a Action) place(reason string, advice ...string) api.Placement {
	if a == Deny {
		return api.Placement{Outcome: api.Refused, Reason: reason}
	}
	return api.Placement{Outcome: api.Confined, Reason: reason, Notes: advice}
}

func runningJobs(jobs []api.Job) (running []api.JobID) {
	for _, job := range jobs {
		if job.State == api.Running {
			running = append(running, job.ID)
		}
	}
	return running
}
