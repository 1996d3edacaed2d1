package slurm

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// Adoption is a request to move a process into a job.
type Adoption struct {
	PID        int
	UID        api.UID
	NeedFilter bool // the node has GPUs, which a job without a device filter can all open
	X11        bool
	Namespaces bool
}

// Adopted is what a process needs to be at home in its job.
type Adopted struct {
	Env        []string
	Namespaces []Namespace // the caller closes them
}

// errUnfiltered means that a job can open GPUs that it was not given.
//
//nolint:staticcheck // it starts with a name
var errUnfiltered = errors.New("Slurm does not confine that job to its own GPUs " +
	"(it needs TaskPlugin=task/cgroup in slurm.conf and ConstrainDevices=yes in cgroup.conf)")

// UnsettledError is a failure after the stepd was asked. The process may be in the job
// all the same, and the caller must take it out.
type UnsettledError struct{ error }

// Adopt has the job's stepd take in a process, and checks with the kernel that it did.
// Only the stepd may do the move: it does not end a process that someone else put in its cgroup.
func (j Job) Adopt(ctx context.Context, a Adoption) (Adopted, error) {
	// One connection, so that the socket cannot become another job's between the checks and the move.
	stepd, err := dialStepd(ctx, j.socket)
	if err != nil {
		return Adopted{}, err
	}
	defer stepd.close()
	if stepd.pid != j.Stepd { // the job that was checked has been requeued
		return Adopted{}, errEnding
	}
	cgroups, err := stepd.checkJoinable(a)
	if err != nil {
		return Adopted{}, err
	}
	adopted, err := j.join(stepd, cgroups, a)
	if err != nil {
		return Adopted{}, UnsettledError{err}
	}
	return adopted, nil
}

func (j Job) join(stepd *stepd, cgroups jobCgroups, a Adoption) (adopted Adopted, err error) {
	if err := stepd.adopt(a.PID); err != nil {
		return Adopted{}, err
	}
	if !cgroups.holds(a.PID) {
		return Adopted{}, errors.New("its slurmstepd did not move the process; slurmd's log says why")
	}
	// Before 24.11 an ending step still adopts, and may be past killing what it holds.
	if _, err := stepd.checkRunning(); err != nil {
		return Adopted{}, err
	}

	adopted.Env = []string{"SLURM_JOB_ID=" + j.ID.String()}
	if a.X11 {
		display, err := stepd.x11()
		if err != nil {
			return Adopted{}, err
		}
		adopted.Env = append(adopted.Env, display...)
	}
	if a.Namespaces {
		if adopted.Namespaces, err = stepd.namespaces(); err != nil {
			adopted.Close()
			return Adopted{}, err
		}
	}
	return adopted, nil
}

// Close closes the namespaces.
func (a Adopted) Close() {
	for _, namespace := range a.Namespaces {
		_ = namespace.File.Close()
	}
}

func (s *stepd) checkJoinable(a Adoption) (jobCgroups, error) {
	owner, err := s.owner()
	if err != nil {
		return nil, err
	}
	if owner != a.UID {
		return nil, errors.New("it belongs to another user")
	}
	cgroups, err := s.checkRunning()
	if err != nil || !a.NeedFilter {
		return cgroups, err
	}
	return cgroups, cgroups.checkFiltered()
}

func (s *stepd) checkRunning() (jobCgroups, error) {
	state, cgroups, err := s.state()
	if err == nil && state != api.Running {
		err = fmt.Errorf("it is %s", state)
	}
	return cgroups, err
}
