package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

// liveNode is the Slurm that runs on this machine. It is judged by the calls that judge a login.
type liveNode struct {
	*slurm.Node
	inventory gpu.Inventory
	jobs      slurm.Jobs
	silent    []api.JobID
	jobsErr   error
}

func (m machine) slurmChecks(ctx context.Context) []check {
	tracker := slurm.Tracker{ReadOnly: true}
	node, err := tracker.Node(m.policy.Slurm.Config, m.policy.Slurm.NodeName, m.inventory)
	if err != nil {
		return []check{{"slurm-conf", "", func() []Finding {
			if errors.Is(err, fs.ErrPermission) {
				return unknown(err)
			}
			return found(Fail, api.Source{}, "correct the configuration; until then no login can join a job", "%v", err)
		}}}
	}
	live := liveNode{Node: node, inventory: m.inventory}
	if os.Geteuid() == 0 { // a stepd answers nobody else
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		live.jobs, live.silent, live.jobsErr = new(slurm.Finder).Find(ctx, node, 0)
	}
	gres := check{"slurm-gres", "Slurm's GRES configuration lists every managed GPU", live.checkGRES}
	jobs := check{"slurm-jobs", "each running job can be joined by its owner's logins", live.checkJobs}
	if err := node.ConfErr(); err != nil {
		return []check{{"slurm-conf", "", func() []Finding {
			return found(Unknown, api.Source{}, "correct slurm.conf, or set slurm.config in the policy", "%v", err)
		}}, gres, jobs}
	}
	c := cluster{conf: node.Conf, nodes: []slurm.Node{*node}, version: ParseVersion(node.Version(ctx)), root: m.root}
	if os.Geteuid() != 0 {
		return c.checks(gres)
	}
	return append(c.checks(gres), jobs)
}

// checkGRES goes by the running jobs' filters where there are any, and else by what slurmd read at its start.
func (l liveNode) checkGRES() (findings []Finding) {
	proven := false
	for _, job := range l.running() {
		switch err := l.CheckJob(job, l.inventory); {
		case err == nil:
			proven = proven || l.Started(job) && !process.CgroupV1()
		case isOfGRES(err) && len(findings) < shownFindings:
			findings = append(findings, gresFinding(Fail, fmt.Sprintf("no login can join job %d: ", job.ID), err)...)
		}
	}
	inFiles, next := l.CheckGRES(l.inventory), l.CheckNextJob(l.inventory)
	_, flawed := errors.AsType[*slurm.GRESError](inFiles)
	switch {
	case findings != nil:
		return findings
	case proven && flawed:
		return gresFinding(Warn, "logins can join jobs now, but not after slurmd next reads its files: ", inFiles)
	case proven:
		return nil
	case flawed:
		return gresFinding(Fail, "", inFiles)
	case inFiles != nil && !isOfGRES(inFiles) && l.ConfErr() == nil:
		return unreadable(inFiles)
	case errors.Is(next, slurm.ErrCannotTell) && !process.CgroupV1(): // a login goes by the job's filter
		return found(Unknown, api.Source{}, "run this again while a job is running", "%v", next)
	case next != nil:
		return gresFinding(Fail, "", next)
	}
	return nil
}

func isOfGRES(err error) bool {
	_, flawed := errors.AsType[*slurm.GRESError](err)
	return flawed || errors.Is(err, slurm.ErrCannotTell)
}

func gresFinding(result Result, lead string, err error) []Finding {
	if flaw, is := errors.AsType[*slurm.GRESError](err); is {
		return found(result, flaw.Source, flaw.Fix, "%s%s", lead, flaw.Problem)
	}
	return found(result, api.Source{}, "restart slurmd; logins can then join the jobs that start afterwards",
		"%s%v", lead, err)
}

func (l liveNode) running() slurm.Jobs {
	return slices.DeleteFunc(slices.Clone(l.jobs), func(job slurm.Job) bool { return job.State != api.Running })
}

// checkJobs finds what the files do not show, if they have changed since a job or its slurmd started.
func (l liveNode) checkJobs() (findings []Finding) {
	if l.jobsErr != nil {
		return found(Fail, api.Source{}, "make sure that SlurmdSpoolDir exists, and start slurmd", "%v", l.jobsErr)
	}
	const restart = "; then restart slurmctld and slurmd, and let the job end"
	for _, job := range l.jobs {
		if job.State == api.NoExternStep {
			findings = append(findings, found(Fail, api.Source{},
				"make sure that slurm.conf has PrologFlags=Contain"+restart,
				"no login can join job %d, which has no extern step", job.ID)...)
		}
	}
	for _, job := range l.running() {
		if err := l.CheckJob(job, l.inventory); err != nil && !isOfGRES(err) && !errors.Is(err, fs.ErrNotExist) {
			findings = append(findings, found(Fail, api.Source{}, "make sure that Slurm has those settings"+restart,
				"no login can join job %d: %v", job.ID, err)...)
		}
	}
	for _, id := range l.silent {
		findings = append(findings, found(Unknown, api.Source{}, "see slurmd's log",
			"the slurmstepd of job %d does not answer", id)...)
	}
	return findings[:min(len(findings), shownFindings)]
}

// checkNoSlurm is for a machine that takes bookings.
func checkNoSlurm() []Finding {
	if !slurm.Running() {
		return nil
	}
	return found(Warn, api.Source{File: policy.File}, `set mode = "slurm", or stop and disable slurmd`,
		"slurmd or one of its jobs is running, so a job and a booking can get the same GPU")
}
