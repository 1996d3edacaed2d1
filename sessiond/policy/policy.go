// Package policy reads the policy file, and decides what becomes of a login.
package policy

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// File is where the policy is kept.
const File = "/etc/sessiond/policy.toml"

// NotReloaded is the daemon's problem while the file says something else than the policy in force.
const NotReloaded = File + " has been changed, but the daemon still uses the earlier policy. " +
	"To apply the change: sudo sessiond policy reload"

// Mode is the authority that hands out a node's GPUs.
type Mode string

// ModeAuto is Slurm where it is installed and configured.
const (
	ModeAuto    Mode = "auto"
	ModeSlurm   Mode = "slurm"
	ModeBooking Mode = "booking"
)

// Action is what to do with a login that joins no job by itself.
type Action string

// Newest is for several_jobs alone.
const (
	Confine Action = "confine"
	Deny    Action = "deny"
	Newest  Action = "newest"
)

// Adoption says whether users must ask before their logins join a job.
type Adoption string

// The values of slurm.adopt.
const (
	Always    Adoption = "always"
	OnRequest Adoption = "on-request"
)

// LogLevel is the least important kind of journal entry that the daemon writes.
type LogLevel string

// The values of log_level.
const (
	LogDebug   LogLevel = "debug"
	LogInfo    LogLevel = "info"
	LogWarning LogLevel = "warning"
)

// Policy is the policy file. docs/policy.md describes each key.
type Policy struct {
	Mode          Mode     `toml:"mode" json:"mode"`
	Enforce       bool     `toml:"enforce" json:"enforce"`
	LogLevel      LogLevel `toml:"log_level" json:"log_level"`
	NotifyCommand []string `toml:"notify_command" json:"notify_command"`
	Exempt        Exempt   `toml:"exempt" json:"exempt"`
	GPUs          GPUs     `toml:"gpus" json:"gpus"`
	Login         Login    `toml:"login" json:"login"`
	Slurm         Slurm    `toml:"slurm" json:"slurm"`
	Booking       Booking  `toml:"booking" json:"booking"`
	Strays        Strays   `toml:"strays" json:"strays"`
	// Services has the GPUs that each unit is assigned, by UUID or PCI address.
	Services map[string][]string `toml:"services,omitempty" json:"services,omitempty"`
}

// Exempt is the [exempt] section.
type Exempt struct {
	api.Accounts
	Units []string `toml:"units" json:"units"`
}

// Sanction is what to do about a holder without a claim.
type Sanction string

// The values of strays.action and strays.containers.
const (
	Report Sanction = "report"
	Kill   Sanction = "kill"
)

// Strays is the [strays] section.
type Strays struct {
	Action     Sanction      `toml:"action" json:"action"`
	Containers Sanction      `toml:"containers" json:"containers"`
	Interval   when.Duration `toml:"interval" json:"interval"`
	Grace      when.Duration `toml:"grace" json:"grace"`
}

// GPUs is the [gpus] section.
type GPUs struct {
	Unmanaged    []string `toml:"unmanaged" json:"unmanaged"`
	AllowControl bool     `toml:"allow_control" json:"allow_control"`
	// AMD is off by default, so that an upgrade closes no GPU. A first "sessiond enable" turns it on.
	AMD bool `toml:"amd" json:"amd"`
}

// Vendors are those whose GPUs are looked for. Any other GPU stays open to all, like a sound card.
func (g GPUs) Vendors() gpu.Vendors {
	if g.AMD {
		return gpu.Vendors{api.NVIDIA, api.AMD}
	}
	return gpu.Vendors{api.NVIDIA}
}

// Find returns this machine's inventory as the policy has it, or an empty one if it cannot be read.
func (g GPUs) Find() gpu.Inventory {
	inventory, _ := g.Vendors().Find().Unmanage(g.Unmanaged)
	return inventory
}

// Login is the [login] section.
type Login struct {
	WithoutJob   Action   `toml:"without_job" json:"without_job"`
	ConfineUnits []string `toml:"confine_units" json:"confine_units"`
}

// Slurm is the [slurm] section.
type Slurm struct {
	Adopt         Adoption `toml:"adopt" json:"adopt"`
	SeveralJobs   Action   `toml:"several_jobs" json:"several_jobs"`
	AdoptFailure  Action   `toml:"adopt_failure" json:"adopt_failure"`
	LookupFailure Action   `toml:"lookup_failure" json:"lookup_failure"`
	X11           bool     `toml:"x11" json:"x11"`
	JoinContainer bool     `toml:"join_container" json:"join_container"`
	Services      []string `toml:"services" json:"services"`
	NodeName      string   `toml:"node_name" json:"node_name"`
	Config        string   `toml:"config" json:"config"`
}

// Default is the policy of an empty file.
func Default() Policy {
	return Policy{
		Mode:          ModeAuto,
		Enforce:       true,
		LogLevel:      LogInfo,
		NotifyCommand: []string{},
		Exempt:        Exempt{api.Accounts{Users: []string{}, Groups: []string{}}, []string{}},
		GPUs:          GPUs{Unmanaged: []string{}},
		Login:         Login{WithoutJob: Confine, ConfineUnits: []string{}},
		Slurm: Slurm{
			Adopt: Always, SeveralJobs: Newest, AdoptFailure: Confine, LookupFailure: Confine,
			X11: true, JoinContainer: true, Services: []string{"sshd"},
		},
		Booking: Booking{
			DefaultDuration: when.Duration(time.Hour),
			MaxDuration:     when.Duration(3 * when.Day),
			Horizon:         when.Duration(14 * when.Day),
			WarnBefore:      []when.Duration{when.Duration(15 * time.Minute), when.Duration(2 * time.Minute)},
			Overrun:         WhenNeeded, ExclusiveCPUPercent: 10, IdleLoadPercent: 5, Queue: Fair,
		},
		Strays: Strays{
			Action: Report, Containers: Report,
			Interval: when.Duration(10 * time.Second), Grace: when.Duration(2 * time.Minute),
		},
	}
}

// TOML writes the policy as a file that sets every key.
func (p Policy) TOML() (string, error) {
	text, err := toml.Marshal(p)
	return string(text), err
}

// Equal reports whether two policies give every key the same value.
func (p Policy) Equal(other Policy) bool { return api.Encode(p) == api.Encode(other) }

// Unknown describes each user and group that NSS does not know.
func (p Policy) Unknown() []string {
	overridden := api.Accounts{
		Users:  slices.Sorted(maps.Keys(p.Booking.Users)),
		Groups: slices.Sorted(maps.Keys(p.Booking.Groups)),
	}
	return append(p.Exempt.Unknown("exempt"), overridden.Unknown("booking")...)
}

// Fallback is the part of the policy that holds while the daemon is away. The mode is what "auto" came to.
func (p Policy) Fallback(mode Mode) api.Fallback {
	fallback := api.Fallback{
		Version: api.FallbackVersion, Mode: string(mode), Audit: !p.Enforce, Exempt: p.Exempt.Accounts, AMD: p.GPUs.AMD,
	}
	if p.Login.WithoutJob == Deny && mode == ModeSlurm {
		fallback.NeedJob = p.Slurm.Services
	}
	return fallback
}

// Closed is the policy to run on when the file is bad: it opens GPUs to nobody but those who have booked them
// and those whom the last good policy exempted, refuses whom that refused, and ends no process.
func Closed(last api.Fallback) Policy {
	p := Default()
	p.Mode, p.Exempt.Accounts, p.Booking.Overrun = cmp.Or(Mode(last.Mode), ModeAuto), last.Exempt, Never
	p.Enforce, p.GPUs.AMD = !last.Audit, last.AMD
	p.Booking.ExclusiveBlocksLogins = slices.ContainsFunc(last.Grants, func(grant api.Grant) bool {
		return grant.Bars != ""
	})
	if len(last.NeedJob) > 0 {
		p.Login.WithoutJob, p.Slurm.LookupFailure, p.Slurm.Services = Deny, Deny, last.NeedJob
	}
	return p
}

// Adopts reports whether the logins of a PAM service may join jobs.
func (p Policy) Adopts(service string) bool { return slices.Contains(p.Slurm.Services, service) }
