package setup

import (
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

// chooseMode writes the mode down in place of "auto", so that it does not change with what is installed later.
// Bookings on a Slurm node would hand out the GPUs of running jobs, so any sign of Slurm is enough.
func (p *plan) chooseMode() error {
	usesSlurm := p.checksForJobs() || slurm.Installed(p.policy.Slurm.Config)
	switch {
	case p.policy.Mode == policy.ModeAuto && usesSlurm:
		return set(p, "mode", policy.ModeSlurm)
	case p.policy.Mode == policy.ModeAuto:
		return set(p, "mode", policy.ModeBooking)
	case p.policy.Mode == policy.ModeBooking && usesSlurm:
		p.notes = append(p.notes, `Slurm is set up here, but the policy has mode = "booking", so users can book `+
			`GPUs that Slurm jobs are using. If you still use Slurm, set mode = "slurm" in `+policy.File+".")
	}
	return nil
}

// checksForJobs reports whether sshd's stack has one of Slurm's modules.
func (p *plan) checksForJobs() bool {
	stack, _ := pamconf.Read(p.root, "sshd", pamconf.Account) // planStacks says what is wrong with it
	return slices.ContainsFunc(stack.Lines(), func(line pamconf.Line) bool { return line.ChecksForJob("sshd") })
}
