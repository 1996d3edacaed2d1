package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// UID is a user's number.
type UID uint32

func (u UID) String() string { return strconv.FormatUint(uint64(u), 10) }

// Name is the user's name, or their number if NSS has none.
func (u UID) Name() string {
	name, _ := u.LookUp(context.Background())
	return name
}

// Instant is a reading of CLOCK_MONOTONIC, which all processes share and nobody can set.
type Instant time.Duration

// In returns the instant that is d from now.
func In(d time.Duration) Instant {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // cannot fail for this clock
	return Instant(now.Nano()) + Instant(d)
}

// Left is the time until i.
func (i Instant) Left() time.Duration { return time.Duration(i - In(0)) }

// MaxTimeout is the longest that the module may be told to wait for a placement.
const MaxTimeout = time.Minute

// Login is a PAM session that is being opened.
type Login struct {
	UID        UID     `json:"uid"`
	User       string  `json:"user"`
	PID        int     `json:"pid,omitempty"` // its process, where that is the caller's parent
	Service    string  `json:"service"`
	Connection string  `json:"connection,omitempty"` // SSH_CONNECTION
	Deadline   Instant `json:"deadline"`             // after this the daemon leaves the process alone
	// Open is what Probe found before the request. It is null where that is not known.
	Open []Device `json:"open"`
}

// Outcome is where a login was put.
type Outcome string

// The outcomes of a login.
const (
	Exempt   Outcome = "exempt"   // may open every GPU
	Confined Outcome = "confined" // may open no managed GPU
	Booked   Outcome = "booked"   // may open the GPUs that its user has booked
	Adopted  Outcome = "adopted"  // is inside a Slurm job
	Refused  Outcome = "refused"
)

// Placement is the daemon's answer for a login.
type Placement struct {
	Outcome Outcome  `json:"outcome"`
	Audit   bool     `json:"audit,omitempty"` // nothing was done: Outcome is what would have been
	Job     JobID    `json:"job,omitempty"`
	Scope   string   `json:"scope,omitempty"`
	Reason  string   `json:"reason,omitempty"`
	Notes   []string `json:"notes,omitempty"`   // sentences for the user
	Env     []string `json:"env,omitempty"`     // NAME=value
	GPUs    []GPU    `json:"gpus,omitempty"`    // all on the machine
	Granted []Device `json:"granted,omitempty"` // the nodes of those that the user has booked
	// Namespaces are files to pass to setns(2). They stay for MaxTimeout.
	Namespaces []string `json:"namespaces,omitempty"`
}

// Decision is a login, its placement, and the kernel's word on what it may open.
type Decision struct {
	Login     Login         `json:"login"`
	Placement Placement     `json:"placement"`
	Open      []Device      `json:"open,omitempty"`
	Took      time.Duration `json:"took,omitempty"` // in nanoseconds, from the module's first call until its proof
}

// GPUs returns the GPUs that the login may open.
func (d Decision) GPUs() Indexes {
	indexes := Indexes{}
	if d.Placement.Outcome == Refused && !d.Placement.Audit {
		return indexes
	}
	open := slices.Clone(d.Open)
	for _, gpu := range d.Placement.GPUs {
		if !gpu.Managed { // its card is not probed
			open = append(open, gpu.Device, gpu.Part.CardDevice)
		}
	}
	for _, gpu := range d.Placement.GPUs {
		if slices.Contains(open, gpu.Device) && slices.Contains(open, cmp.Or(gpu.Part.CardDevice, gpu.Device)) {
			indexes = append(indexes, gpu.Index)
		}
	}
	return indexes
}

// Message is what to tell the user, a line each. The subject is "login" or "shell".
func (d Decision) Message(subject string) []string {
	var first string
	switch p := d.Placement; p.Outcome {
	case Exempt:
		return nil
	case Adopted:
		first = fmt.Sprintf("gpu-sessiond: this %s is in job %d, with %s. It ends when the job ends.",
			subject, p.Job, d.GPUs().Phrase())
	case Booked:
		first = fmt.Sprintf("gpu-sessiond: this %s has %s: %s.", subject, d.GPUs().Phrase(), p.Reason)
	case Confined:
		has := "no GPU"
		if gpus := d.GPUs(); len(gpus) > 0 {
			has = "only unmanaged " + gpus.Phrase()
		}
		first = fmt.Sprintf("gpu-sessiond: this %s has %s: %s.", subject, has, p.Reason)
	case Refused:
		first = fmt.Sprintf("Access denied by gpu-sessiond: %s.", p.Reason)
	}
	return append([]string{first}, d.Placement.Notes...)
}

// JournalName is what "journalctl -t" finds the entries of the daemon and the module by.
const JournalName = "sessiond"

// JournalEntry is the message and the fields that record the decision.
func (d Decision) JournalEntry() (string, map[string]string) {
	p := d.Placement
	fields := map[string]string{
		"SYSLOG_IDENTIFIER": JournalName,
		"MESSAGE_ID":        "9d1c6f0b7a2e4c58b3f4e07a51d6c2e9",
		"SESSIOND_USER":     d.Login.User,
		"SESSIOND_UID":      d.Login.UID.String(),
		"SESSIOND_SERVICE":  d.Login.Service,
		"SESSIOND_OUTCOME":  string(p.Outcome),
		"SESSIOND_GPUS":     d.GPUs().String(),
		"SESSIOND_SCOPE":    p.Scope,
		"SESSIOND_REASON":   p.Reason,
	}
	message := fmt.Sprintf("%s (%s): %s", d.Login.User, d.Login.Service, p.Outcome)
	if p.Audit {
		fields["SESSIOND_AUDIT"] = "1"
		message = fmt.Sprintf("%s (%s): would be %s", d.Login.User, d.Login.Service, p.Outcome)
	}
	if p.Outcome == Adopted {
		fields["SESSIOND_JOB"] = p.Job.String()
		message += fmt.Sprintf(" into job %d", p.Job)
	}
	if p.Outcome == Adopted && !p.Audit {
		message += " with " + d.GPUs().Phrase()
	}
	if p.Reason != "" {
		message += ": " + p.Reason
	}
	return message, fields
}

// Indexes names GPUs as nvidia-smi does on the whole machine.
type Indexes []int

func (x Indexes) String() string {
	names := make([]string, len(x))
	for i, index := range x {
		names[i] = strconv.Itoa(index)
	}
	return strings.Join(names, ",")
}

// Phrase is "no GPU", "GPU 1" or "GPUs 0,2".
func (x Indexes) Phrase() string {
	switch len(x) {
	case 0:
		return "no GPU"
	case 1:
		return "GPU " + x.String()
	}
	return "GPUs " + x.String()
}
