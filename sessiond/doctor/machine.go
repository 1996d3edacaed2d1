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

const auditing = "the policy has enforce = false, so every GPU is open to everyone"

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
	m.inventory = m.policy.GPUs.Find()
	if m.systemd, m.systemdErr = gate.ConnectSystemd(ctx); m.systemdErr == nil {
		defer m.systemd.Close()
	}
	status, statusErr := askDaemon(ctx)
	managed := len(m.inventory.Select(true))
	checks := []check{
		{"policy", "the policy is valid, and enforced", func() []Finding { return m.checkPolicy(policyErr, status) }},
		{"daemon", "the daemon is running, and reports no problem",
			func() []Finding { return checkDaemon(status, statusErr) }},
		{"gate", fmt.Sprintf("a trial login as %s opened none of the %d managed GPUs", user, managed),
			func() []Finding { return m.checkGate(ctx, user) }},
		usePAM(m.root),
		{"pam-stack", "every login runs the PAM module, and root can log in without it",
			func() []Finding { return checkStacks(m.root, m.policy.Enforce) }},
		{"systemd", "this systemd and its cgroups can restrict access to devices",
			func() []Finding { return m.checkSystemd(ctx) }},
		{"floor", "a systemd drop-in closes the GPUs to users from boot",
			func() []Finding { return m.checkFloor(ctx) }},
		{"device-allow", "no other systemd setting restricts the devices of sshd or slurmd",
			func() []Finding { return m.checkDeviceLists(ctx) }},
		{"device-nodes", "the file permissions of the GPUs' device files keep nobody out",
			func() []Finding { return checkNodes(m.root) }},
		{"visible-devices", "nothing sets CUDA_VISIBLE_DEVICES or a similar variable for every login",
			func() []Finding { return checkVisibleDevices(m.root) }},
		{"docker-group", "the docker group has no members but exempt users",
			func() []Finding { return m.checkDockerGroup(ctx) }},
		{"docker", "Docker is not installed, or its socket has gpu-sessiond's proxy",
			func() []Finding { return checkDocker(ctx) }},
		{"outside-slice", "no service runs a user's process with the GPUs open",
			func() []Finding { return m.checkOutsiders(ctx) }},
	}
	checks = append(checks, m.amdChecks(ctx)...)
	if selinux.Enabled() {
		checks = append(checks, check{"selinux", "SELinux has this version's policy module", checkSELinux})
	}
	if m.policy.Authority() == policy.ModeSlurm {
		checks = append(checks, m.slurmChecks(ctx)...)
	} else {
		checks = append(checks, check{"no-slurm", "slurmd is not running, so only bookings hand out the GPUs",
			checkNoSlurm})
	}
	return run(checks)
}

func checkSELinux() []Finding {
	switch loaded, err := selinux.Loaded(); {
	case err != nil:
		return unknown(err)
	case !loaded:
		return found(Fail, api.Source{}, "sudo sessiond enable",
			"SELinux lacks this version's policy module, so it may stop logins from reaching the daemon")
	}
	return nil
}

func usePAM(root fs.FS) check {
	return check{"use-pam", "sshd uses PAM", func() []Finding { return checkUsePAM(root) }}
}

// Preflight checks what would let logins skip the module, and what no trial login would show.
func Preflight(root fs.FS) Report {
	return run([]check{usePAM(root)})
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
		return found(Fail, at, "correct the file, and run: sudo sessiond policy reload", "%v", loadErr)
	}
	if !m.policy.Enforce {
		findings = found(Warn, at, "sudo sessiond enable --audit=false", auditing)
	}
	if slices.Contains(status.Problems, policy.NotReloaded) {
		findings = append(findings, found(Fail, at, "sudo sessiond policy reload",
			"the file has been changed, but the daemon still uses the earlier policy")...)
	}
	for _, name := range m.policy.Unknown() {
		findings = append(findings, found(Warn, at, "correct the name, or remove it", "%s", name)...)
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
			findings = append(findings, found(Fail, api.Source{}, "reset the GPU, or reboot",
				"GPU %d is stuck: a process was killed, but still has it open", g.Index)...)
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
		return found(Unknown, api.Source{}, "name another user with --user",
			"the user %.40q is unknown or exempt, so cannot be used to test that the GPUs are closed", user)
	}
	login := trial.Unprivileged(user, m.inventory)
	switch result, err := login.Run(ctx); {
	case err != nil:
		return found(Fail, api.Source{}, "see what hangs or fails in: journalctl -e", "%v", err)
	case result.Refusal != "" && !result.RefusedByPolicy():
		return found(Fail, api.Source{},
			"fix the other failed checks. To let everyone log in until then: sudo sessiond disable",
			"a trial login as %s was refused: %s", user, result.Refusal)
	case len(result.Opened) > 0 && !m.policy.Enforce:
		return found(Warn, api.Source{}, "sudo sessiond enable --audit=false",
			"a trial login as %s opened %v", user, result.Opened)
	case len(result.Opened) > 0:
		return found(Fail, api.Source{}, "fix the other failed checks, or run: sudo sessiond enable",
			"a trial login as %s opened %v", user, result.Opened)
	case login.Nodes == nil:
		return found(Unknown, api.Source{},
			"load the GPU driver; with NVIDIA's, run nvidia-smi once to create its device files",
			"a trial login worked, but there is no managed GPU to test it with")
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
		return unknown(errors.New("systemd does not report its version"))
	case mode == cgroups.Unavailable:
		return found(Fail, api.Source{}, toV2, "/sys/fs/cgroup is not mounted, so the GPUs cannot be closed")
	case mode == cgroups.Unified && version.before(240):
		return found(Fail, api.Source{},
			"upgrade systemd to 240 or later, or boot with systemd.unified_cgroup_hierarchy=0",
			"systemd %d cannot restrict access to devices on cgroup v2", version[0])
	case version.before(240): // it looks for the node that a rule names, and few drivers make one in /dev/char
		return found(Warn, api.Source{}, "upgrade systemd to 240 or later",
			"systemd %d opens a booked or unmanaged GPU only if /dev/char has a link to it", version[0])
	case mode == cgroups.Unified && version.before(250):
		return found(Warn, api.Source{},
			`upgrade systemd to 250 or later, or set strays.action = "kill" to end processes that open one then`,
			"systemd %d opens every GPU for a moment at each daemon-reload", version[0])
	case mode == cgroups.Hybrid:
		return found(Warn, api.Source{}, toV2, "gpu-sessiond has not been tested on hybrid cgroups")
	}
	return nil
}
