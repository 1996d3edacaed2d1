package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/containerd/cgroups/v3"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/selinux"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/trial"
)

const patience = 2 * time.Minute

// machine is the one that doctor runs on.
type machine struct {
	root       fs.FS
	policy     policy.Policy
	inventory  gpu.Inventory
	systemd    *gate.Systemd
	systemdErr error
}

// Examine checks this machine, with a trial login as a user who should have no GPU.
func Examine(ctx context.Context, user string) Report {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	m := machine{root: os.DirFS("/")}
	var policyErr error
	if m.policy, policyErr = policy.Load(policy.File); policyErr != nil {
		m.policy = policy.Default()
	}
	m.inventory, _ = gpu.Find().Unmanage(m.policy.GPUs.Unmanaged)
	if m.systemd, m.systemdErr = gate.ConnectSystemd(ctx); m.systemdErr == nil {
		defer m.systemd.Close()
	}
	status, statusErr := askDaemon(ctx)
	checks := []check{
		{"policy", "the policy is valid, and enforced", func() []Finding { return m.checkPolicy(policyErr, status) }},
		{"daemon", "the daemon is running, and has no problem", func() []Finding { return checkDaemon(status, statusErr) }},
		{"gate", fmt.Sprintf("a trial login as %s opened none of the %d managed GPUs", user, len(m.inventory.Select(true))), func() []Finding { return m.checkGate(ctx, user) }},
		usePAM(m.root),
		{"pam-stack", "every login runs the module, and root gets past it", func() []Finding { return checkStacks(m.root, m.policy.Enforce) }},
		{"address-space", "no limit on address space is too low for the module", func() []Finding { return append(checkLimits(m.root), m.checkUnitLimits(ctx)...) }},
		{"systemd", "this systemd and its cgroups filter devices", func() []Finding { return m.checkSystemd(ctx) }},
		{"floor", "users' slices start with the GPUs closed", func() []Finding { return m.checkFloor(ctx) }},
		{"device-allow", "no other device list is on sshd or above slurmd", func() []Finding { return m.checkDeviceLists(ctx) }},
		{"device-nodes", "the GPUs' nodes are open to all by their modes", func() []Finding { return checkNodes(m.root) }},
		{"visible-devices", "nothing sets CUDA_VISIBLE_DEVICES for every login", func() []Finding { return checkVisibleDevices(m.root) }},
		{"docker-group", "nobody who is not exempt is in the docker group", func() []Finding { return m.checkDockerGroup(ctx) }},
		{"docker", "Docker is absent, or its socket has the front", func() []Finding { return checkDocker(ctx) }},
		{"outside-slice", "no user's process outside their slice can open a GPU",
			func() []Finding { return m.checkOutsiders(ctx) }},
	}
	if selinux.Enabled() {
		checks = append(checks, check{"selinux", "SELinux has this version's policy module", checkSELinux})
	}
	if m.policy.Authority() == policy.ModeSlurm {
		checks = append(checks, m.slurmChecks(ctx)...)
	} else {
		checks = append(checks, check{"no-slurm", "no slurmd hands out the GPUs too", checkNoSlurm})
	}
	return run(checks)
}

func checkSELinux() []Finding {
	switch loaded, err := selinux.Loaded(); {
	case err != nil:
		return unknown(err)
	case !loaded:
		return found(Fail, api.Source{}, "sudo sessiond enable",
			"SELinux lacks this version's policy module, so it can keep logins from reaching the daemon")
	}
	return nil
}

func usePAM(root fs.FS) check {
	return check{"use-pam", "sshd uses PAM", func() []Finding { return checkUsePAM(root) }}
}

// Preflight checks what would make the gate useless or lock users out, and what no trial login would show.
func Preflight(root fs.FS) Report {
	return run([]check{usePAM(root), {"address-space", "", func() []Finding { return checkLimits(root) }}})
}

// Systemd checks that this machine's systemd can close devices at all.
func Systemd(ctx context.Context) Report {
	var m machine
	if m.systemd, m.systemdErr = gate.ConnectSystemd(ctx); m.systemdErr == nil {
		defer m.systemd.Close()
	}
	return run([]check{{"systemd", "", func() []Finding { return m.checkSystemd(ctx) }}})
}

// ExternSteps checks that the node's Slurm gives jobs the step by which their owners' logins are recognised.
func ExternSteps(ctx context.Context, p policy.Policy) Report {
	checks := machine{root: os.DirFS("/"), policy: p}.slurmChecks(ctx)
	return run(slices.DeleteFunc(checks, func(c check) bool { return c.name != "slurm-contain" }))
}

func (m machine) checkPolicy(loadErr error, status api.Status) (findings []Finding) {
	at := api.Source{File: policy.File}
	if loadErr != nil {
		return found(Fail, at, "mend it, and run: sudo sessiond policy reload", "%v", loadErr)
	}
	if !m.policy.Enforce {
		findings = found(Warn, at, "sudo sessiond enable --audit=false", "enforce = false, so nothing is closed")
	}
	if slices.Contains(status.Problems, policy.NotReloaded) {
		findings = append(findings, found(Fail, at, "sudo sessiond policy reload",
			"the file has been changed, but the daemon still uses the earlier policy")...)
	}
	for _, name := range m.policy.Unknown() {
		findings = append(findings, found(Warn, at, "mend the name, or remove it", "%s", name)...)
	}
	return findings
}

func askDaemon(ctx context.Context) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, patience/4)
	defer cancel()
	client, err := api.Dial(ctx)
	if err != nil {
		return api.Status{}, err
	}
	defer client.Close()
	return client.GetStatus(ctx)
}

func checkDaemon(status api.Status, err error) (findings []Finding) {
	if err != nil {
		return found(Fail, api.Source{}, "sudo sessiond enable; if that fails, see: journalctl -u sessiond", "%v", err)
	}
	for _, problem := range status.Problems {
		if problem != policy.NotReloaded { // checkPolicy reports that
			findings = append(findings, found(Fail, api.Source{}, "see: journalctl -u sessiond", "%s", problem)...)
		}
	}
	for _, g := range status.GPUs {
		if g.State == api.GPUStuck {
			findings = append(findings, found(Fail, api.Source{}, "reset the GPU, or reboot", "GPU %d is stuck: a process that was killed still holds it", g.Index)...)
		}
	}
	return findings
}

func (m machine) checkGate(ctx context.Context, user string) []Finding {
	if os.Geteuid() != 0 {
		return found(Unknown, api.Source{}, "sudo sessiond doctor", "only root can make a trial login")
	}
	uid, err := api.LookUpUser(ctx, user)
	if exempt, _ := m.policy.Exempt.Exempts(ctx, uid); err != nil || exempt {
		return found(Unknown, api.Source{}, "name another with --user", "%.40q is unknown or exempt, and proves nothing", user)
	}
	login := trial.Unprivileged(user, m.inventory)
	switch result, err := login.Run(ctx); {
	case err != nil:
		return found(Fail, api.Source{}, "see what hangs or fails in: journalctl -e", "%v", err)
	case result.Refusal != "" && !result.RefusedByPolicy():
		return found(Fail, api.Source{}, "mend the other findings; \"sudo sessiond disable\" lets everyone in meanwhile", "a trial login as %s was refused: %s", user, result.Refusal)
	case len(result.Opened) > 0 && !m.policy.Enforce:
		return found(Warn, api.Source{}, "sudo sessiond enable --audit=false", "a trial login as %s opened %v", user, result.Opened)
	case len(result.Opened) > 0:
		return found(Fail, api.Source{}, "mend the other findings, or run: sudo sessiond enable", "a trial login as %s opened %v", user, result.Opened)
	case login.Nodes == nil:
		return found(Unknown, api.Source{}, "load the NVIDIA driver, and run nvidia-smi once to make its nodes", "a trial login went through, but there is no managed GPU to try")
	}
	return nil
}

func (m machine) checkSystemd(context.Context) []Finding {
	if m.systemdErr != nil {
		return found(Fail, api.Source{}, "gpu-sessiond needs systemd and the system bus", "%v", m.systemdErr)
	}
	version, err := m.systemd.GetManagerProperty("Version")
	if err != nil {
		return unknown(err)
	}
	return judgeSystemd(ParseVersion(version), cgroups.Mode())
}

func judgeSystemd(version Version, mode cgroups.CGMode) []Finding {
	const toV2 = "boot with systemd.unified_cgroup_hierarchy=1"
	switch {
	case version == nil:
		return unknown(errors.New("systemd does not tell its version"))
	case mode == cgroups.Unavailable:
		return found(Fail, api.Source{}, toV2, "/sys/fs/cgroup is not mounted, so nothing can be filtered")
	case mode == cgroups.Unified && version.before(240):
		return found(Fail, api.Source{},
			"upgrade systemd to 240 or later, or boot with systemd.unified_cgroup_hierarchy=0",
			"systemd %d filters no devices on cgroup v2", version[0])
	case version.before(240): // it looks for the node that a rule names, and few drivers make one in /dev/char
		return found(Warn, api.Source{}, "upgrade systemd to 240 or later",
			"systemd %d opens a booked or unmanaged GPU only if /dev/char has a link to it", version[0])
	case mode == cgroups.Unified && version.before(250):
		return found(Warn, api.Source{},
			`upgrade systemd to 250 or later, or set strays.action = "kill" for what slips through`,
			"systemd %d opens every GPU for a moment at each daemon-reload", version[0])
	case mode == cgroups.Hybrid:
		return found(Warn, api.Source{}, toV2, "gpu-sessiond has not been tested on hybrid cgroups")
	}
	return nil
}
