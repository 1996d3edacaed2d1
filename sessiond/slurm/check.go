package slurm

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf/asm"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// ErrCannotTell is wrapped by the errors that mean no more than that it is not known which GPUs Slurm knows.
var ErrCannotTell = errors.New("it is not known which GPUs Slurm closes to jobs that were not given them")

const restartSlurmd = "restart slurmd, so that it reads its files again"

// CheckJob returns why a running job could open a managed GPU that it was not given, or nil if it cannot.
// The job's own device filter decides. Where the kernel does not show that, the record of slurmd's files does.
func (n *Node) CheckJob(job Job, inventory gpu.Inventory) error {
	if len(inventory.Select(true)) == 0 {
		return nil
	}
	cgroups, err := cgroupsOfJob(job.Stepd)
	if err != nil {
		return err
	}
	if err := cgroups.checkFiltered(); errors.Is(err, errUnfiltered) {
		if flaw, is := errors.AsType[*GRESError](n.CheckGRES(inventory)); is { // Slurm makes no filter for no GPU
			return flaw
		}
		return err
	}
	known, err := cgroups.known(inventory)
	if err != nil {
		known = n.record.Jobs[job.recordKey()]
	}
	if err != nil && known == nil && n.Started(job) {
		known = n.record.Known
	}
	doubt := n.doubt()
	if !n.Started(job) {
		doubt = "the slurmd that started the job has ended"
	}
	return n.judge(known, inventory, "the slurmd that started the job", doubt)
}

// known reads which GPUs Slurm knew from the job's device filter.
func (j jobCgroups) known(inventory gpu.Inventory) (known knownGPUs, err error) {
	var filter []asm.Instructions
	if job, ok := j[unified]; !ok {
		return nil, errors.ErrUnsupported
	} else if filter, err = readFilter(job); err != nil {
		return nil, err
	}
	known = knownGPUs{}
	for _, card := range inventory.Cards {
		all := true
		for _, node := range card.MainNodes() {
			decided, err := decides(filter, node)
			if err != nil {
				return nil, err
			}
			all = all && decided
		}
		known[card.Device.String()] = all
	}
	return known, nil
}

// CheckNextJob is CheckJob for a job that the running slurmd has yet to start. With no slurmd, it is CheckGRES.
func (n *Node) CheckNextJob(inventory gpu.Inventory) error {
	if n.slurmd.pid == 0 {
		return n.CheckGRES(inventory)
	}
	return n.judge(n.record.Known, inventory, "the running slurmd", n.doubt())
}

// Obstacle is why no login could join the next job, as far as that is known without a job to look at.
func (n *Node) Obstacle(inventory gpu.Inventory) error {
	if err := n.CheckNextJob(inventory); err != nil && (process.CgroupV1() || !errors.Is(err, ErrCannotTell)) {
		return err
	}
	if n.confErr == nil && !n.Conf.HasExternSteps() {
		return errors.New("slurm.conf lacks PrologFlags=Contain")
	}
	return nil
}

// Obstacles says of each of a user's jobs that cannot be joined why not. It takes what Find returned for that user.
func (n *Node) Obstacles(uid api.UID, jobs Jobs, silent []api.JobID, inventory gpu.Inventory) map[api.JobID]string {
	obstacles := map[api.JobID]string{}
	for _, id := range silent {
		obstacles[id] = fmt.Sprintf("Slurm did not answer for job %d; if that job is yours, try again later", id)
	}
	for _, job := range jobs {
		if job.UID != uid {
			continue
		}
		if job.State != api.Running {
			obstacles[job.ID] = job.Obstacle()
		} else if err := n.CheckJob(job, inventory); err != nil {
			obstacles[job.ID] = fmt.Sprintf("job %d cannot be joined: %v; get a shell in it with: "+
				"srun --jobid=%[1]d --overlap --pty bash", job.ID, err)
		}
	}
	return obstacles
}

// Started reports whether a job is one of the slurmd that runs now.
func (n *Node) Started(job Job) bool {
	return n.slurmd.pid != 0 && job.node == n.Name && job.Started.After(n.slurmd.loaded(""))
}

// judge names the first managed GPU that is not known, and the line to blame if today's files show one.
func (n *Node) judge(known knownGPUs, inventory gpu.Inventory, slurmd, doubt string) error {
	for _, card := range inventory.Select(true) {
		is, told := known[card.Device.String()]
		if is {
			continue
		}
		flaw := n.CheckGRES(inventory)
		switch _, blamed := errors.AsType[*GRESError](flaw); {
		case blamed && told, !told && errors.Is(flaw, ErrCannotTell):
			return flaw
		case !told:
			return fmt.Errorf("%w: %s", ErrCannotTell, doubt)
		}
		return &GRESError{
			Source:  api.Source{File: n.gresConf.path},
			Problem: fmt.Sprintf("%s does not know %s, so its jobs can all open that GPU", slurmd, describe(card)),
			Fix:     "make sure that gres.conf and the node's Gres= include that GPU, and " + restartSlurmd,
		}
	}
	return nil
}

// doubt says why the record may not tell what the running slurmd knows.
func (n *Node) doubt() string {
	if err := errors.Join(n.confErr, n.gresErr); err != nil {
		return err.Error()
	}
	return "slurm.conf or gres.conf has changed since slurmd started; the administrator should " + restartSlurmd
}
