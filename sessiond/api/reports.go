package api

import (
	"errors"
	"strings"
	"time"
)

// ReportVersion changes when a report loses a field, or a field changes its meaning.
const ReportVersion = 1

// GPUState is what a GPU is doing, in a word.
type GPUState string

// The states of a GPU. Where several hold, the last of them does.
const (
	GPUFree        GPUState = "free"
	GPUUnavailable GPUState = "unavailable" // because of how its card is split; a warning says more
	GPUHeld        GPUState = "held"        // although nobody has a claim; a service counts only if it computes
	GPUAssigned    GPUState = "assigned"    // to a service, by the policy
	GPUClaimed     GPUState = "claimed"
	GPUPending     GPUState = "pending" // its booking waits for a holder
	GPUMaintenance GPUState = "maintenance"
	GPUUnmanaged   GPUState = "unmanaged"
	GPUStuck       GPUState = "stuck"
)

// Claim is a job's or a booking's right to a GPU.
type Claim struct {
	UID     UID       `json:"uid"`
	User    string    `json:"user"`
	Job     JobID     `json:"job,omitempty"`
	Booking BookingID `json:"booking,omitempty"`
	Until   time.Time `json:"until,omitzero"` // not set where a job has no time limit, or slurmctld does not answer
	// NoTimeLimit tells the first of those from the second.
	NoTimeLimit bool `json:"no_time_limit,omitempty"`
}

// Load is what the driver says of a GPU. It may leave out any part.
type Load struct {
	MemoryUsedMiB  *int `json:"memory_used_mib,omitempty"`
	MemoryTotalMiB *int `json:"memory_total_mib,omitempty"`
	Percent        *int `json:"load_percent,omitempty"`
}

// GPUStatus is a GPU, whose it is, and who has it open.
type GPUStatus struct {
	GPU
	Load
	State    GPUState `json:"state"`
	Claims   []Claim  `json:"claims"` // several where jobs share it
	Holders  []Holder `json:"holders"`
	Services []string `json:"services,omitempty"` // the units that it is assigned to
}

// Status is the machine's GPUs and the daemon's health.
type Status struct {
	Version  int         `json:"version"`
	Mode     string      `json:"mode"`
	Time     time.Time   `json:"time"`
	GPUs     []GPUStatus `json:"gpus"`
	Queue    []Booking   `json:"queue"`
	Problems []string    `json:"problems"` // the daemon is not doing what the policy file says
	Warnings []string    `json:"warnings"` // it is, but that may not be what the admin meant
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
	PID     int       `json:"pid,omitempty"`     // of the process that opened it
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

// Metrics is what the daemon has counted since it started, and some of its status.
type Metrics struct {
	Version        int              `json:"version"`
	Logins         map[Outcome]int  `json:"logins"`
	DecisionTime   Histogram        `json:"decision_seconds"`
	GPUs           map[GPUState]int `json:"gpus"`
	Strays         map[Standing]int `json:"strays"` // processes
	Kills          map[string]int   `json:"kills"`  // by signal
	QueueLength    int              `json:"queue_length"`
	ScanAgeSeconds float64          `json:"scan_age_seconds"`
	Goroutines     int              `json:"goroutines"`
	Problems       int              `json:"problems"`
}

// Histogram counts values up to each of its bounds.
type Histogram struct {
	Bounds []float64 `json:"bounds"`
	Counts []int     `json:"counts"` // cumulative
	Count  int       `json:"count"`
	Sum    float64   `json:"sum"`
}

// Question is about a process or a user. With neither, it is about the caller.
type Question struct {
	PID  int    `json:"pid,omitempty"`
	User string `json:"user,omitempty"`
}

// Rule is what decides which GPUs a process may open.
type Rule string

// The rules.
const (
	RuleFloor     Rule = "floor"
	RuleScope     Rule = "scope"
	RuleJob       Rule = "job"
	RuleBooking   Rule = "booking"
	RuleExemption Rule = "exemption"
	RuleNone      Rule = "none" // it is outside the gate
)

// Explanation answers a Question.
type Explanation struct {
	Version int      `json:"version"`
	Subject string   `json:"subject"`
	GPUs    *Indexes `json:"gpus"` // that the kernel allows; null where it could not be asked
	Rule    Rule     `json:"rule,omitempty"`
	Reason  string   `json:"reason"`
	Puzzles []Puzzle `json:"puzzles"`
	Command string   `json:"command,omitempty"` // that gets a GPU
	Kills   []Kill   `json:"kills"`
}

// Puzzle is something that may be why a GPU is not where the user expects it.
type Puzzle struct {
	Kind string `json:"kind"`
	Text string `json:"text"`
}
