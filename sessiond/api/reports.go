package api

import (
	"errors"
	"strings"
	"time"
)

// ReportVersion changes when a report loses a field, or a field changes its meaning.
const ReportVersion = 1

// GPU is one card.
type GPU struct {
	Index   int    `json:"index"` // nvidia-smi's, on the whole machine
	UUID    string `json:"uuid"`  // empty where the driver does not tell
	Model   string `json:"model"`
	Bus     string `json:"bus"`
	Device  Device `json:"device"`
	Managed bool   `json:"managed"`
}

// Status is the machine's GPUs and the daemon's health.
type Status struct {
	Version  int      `json:"version"`
	Mode     string   `json:"mode"`
	GPUs     []GPU    `json:"gpus"`
	Problems []string `json:"problems"` // the daemon is not doing what the policy file says
	Warnings []string `json:"warnings"` // it is, but that may not be what the admin meant
}

// Err is the problems as an error, or nil.
func (s Status) Err() error {
	if len(s.Problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(s.Problems, "\n"))
}

// Session is one open login.
type Session struct {
	Scope   string    `json:"scope"`
	UID     UID       `json:"uid"`
	User    string    `json:"user"`
	Service string    `json:"service,omitempty"` // unknown for a login that the daemon did not place
	Since   time.Time `json:"since,omitzero"`
	Outcome Outcome   `json:"outcome"`
	Job     JobID     `json:"job,omitempty"`
	GPUs    Indexes   `json:"gpus"`
}

// Sessions is the open logins of all users but root.
type Sessions struct {
	Version  int       `json:"version"`
	Sessions []Session `json:"sessions"`
}

// Jobs is a user's jobs on this node, newest first, and where their next login would go.
type Jobs struct {
	Version int    `json:"version"`
	Jobs    []Job  `json:"jobs"`
	Choice  Choice `json:"choice"`
	Next    JobID  `json:"next,omitempty"`
	Reason  string `json:"reason,omitempty"` // why the next login would join no job
}
