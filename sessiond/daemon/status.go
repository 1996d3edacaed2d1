package daemon

import (
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

func (d *daemon) status() api.Status {
	v, h := d.view.Load(), d.health.Load()
	status := api.Status{
		Version: api.ReportVersion, Mode: string(policy.ModeSlurm), GPUs: v.inventory.GPUs(),
		Problems: append([]string{}, h.problems...), Warnings: append([]string{}, h.warnings...),
	}
	if v.policyErr != nil {
		status.Problems = slices.Concat(strings.Split(v.policyErr.Error(), "\n"), []string{v.policyInForce()}, status.Problems)
	}
	if !gate.FloorIsLaid() {
		status.Problems = append(status.Problems, "the floor is missing; lay it with: sudo sessiond enable")
	}
	if obstacle := v.slurmObstacle(); obstacle != "" {
		status.Warnings = append(status.Warnings, "no login can join a job: "+obstacle)
	}
	return status
}

func (v *view) slurmObstacle() string {
	node, err := v.node()
	if err == nil {
		err = node.CheckGRES(v.inventory)
	}
	switch {
	case err != nil:
		return err.Error()
	case !node.HasExternSteps():
		return "slurm.conf lacks PrologFlags=Contain"
	}
	return ""
}
