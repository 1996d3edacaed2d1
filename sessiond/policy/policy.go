// Package policy reads the policy file, and decides what becomes of a login.
package policy

import (
	"slices"

	"github.com/pelletier/go-toml/v2"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// File is where the policy is kept.
const File = "/etc/sessiond/policy.toml"

// Mode is the authority that hands out a node's GPUs.
type Mode string

// ModeAuto is Slurm where it is installed and configured.
const (
	ModeAuto  Mode = "auto"
	ModeSlurm Mode = "slurm"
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
	Mode     Mode           `toml:"mode" json:"mode"`
	LogLevel LogLevel       `toml:"log_level" json:"log_level"`
	Exempt   api.Exemptions `toml:"exempt" json:"exempt"`
	GPUs     GPUs           `toml:"gpus" json:"gpus"`
	Login    Login          `toml:"login" json:"login"`
	Slurm    Slurm          `toml:"slurm" json:"slurm"`
}

// GPUs is the [gpus] section.
type GPUs struct {
	Unmanaged    []string `toml:"unmanaged" json:"unmanaged"`
	AllowControl bool     `toml:"allow_control" json:"allow_control"`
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
		Mode:     ModeAuto,
		LogLevel: LogInfo,
		Exempt:   api.Exemptions{Users: []string{}, Groups: []string{}},
		GPUs:     GPUs{Unmanaged: []string{}},
		Login:    Login{WithoutJob: Confine, ConfineUnits: []string{}},
		Slurm: Slurm{
			Adopt: Always, SeveralJobs: Newest, AdoptFailure: Confine, LookupFailure: Confine,
			X11: true, JoinContainer: true, Services: []string{"sshd"},
		},
	}
}

// TOML writes the policy as a file that sets every key.
func (p Policy) TOML() (string, error) {
	text, err := toml.Marshal(p)
	return string(text), err
}

// Fallback is the part of the policy that holds while the daemon is away.
func (p Policy) Fallback() api.Fallback {
	fallback := api.Fallback{Version: api.FallbackVersion, Exempt: p.Exempt}
	if p.Login.WithoutJob == Deny {
		fallback.NeedJob = p.Slurm.Services
	}
	return fallback
}

// Closed is the policy to run on when the file is bad: it opens GPUs to nobody but
// those whom the last good policy exempted, and refuses whom that refused.
func Closed(last api.Fallback) Policy {
	p := Default()
	p.Exempt = last.Exempt
	if len(last.NeedJob) > 0 {
		p.Login.WithoutJob, p.Slurm.LookupFailure, p.Slurm.Services = Deny, Deny, last.NeedJob
	}
	return p
}

// Adopts reports whether the logins of a PAM service may join jobs.
func (p Policy) Adopts(service string) bool { return slices.Contains(p.Slurm.Services, service) }
