package api

import (
	"fmt"
	"time"
)

// Standing is by what right a process holds a GPU.
type Standing string

// The last three have none.
const (
	Owner     Standing = "owner"     // its user has booked the GPU, or the GPU is unmanaged
	InJob     Standing = "job"       // it is part of a Slurm job
	Service   Standing = "service"   // a system service, an exempt unit, or the display server
	Exempted  Standing = "exempt"    // root's, or an exempt user's
	Exiting   Standing = "exiting"   // it is on its way out
	Overrun   Standing = "overrun"   // its user's booking of the GPU has ended
	Container Standing = "container" // in a container that has no owner
	Stray     Standing = "stray"
)

// Unclaimed reports whether the holder has no right to the GPU.
func (s Standing) Unclaimed() bool { return s == Overrun || s == Container || s == Stray }

// Stage is how far the ending of a holder has come.
type Stage string

// The stages, in order.
const (
	Untouched  Stage = ""
	Warned     Stage = "warned"
	Terminated Stage = "terminated" // it was sent SIGTERM
	Killed     Stage = "killed"     // and SIGKILL
	Stuck      Stage = "stuck"      // and is still there
)

// Holder is one process's hold on one GPU.
type Holder struct {
	GPU       int       `json:"gpu"`
	PID       int       `json:"pid"`
	UID       UID       `json:"uid"`
	User      string    `json:"user"`
	Name      Text      `json:"name"` // the kernel's 15 bytes; never its command line
	Standing  Standing  `json:"standing"`
	Job       JobID     `json:"job,omitempty"`
	Container Text      `json:"container,omitempty"`
	Unit      Text      `json:"unit,omitempty"`     // of a service
	Computes  bool      `json:"computes,omitempty"` // a service that works on the GPU, and does not only watch it
	Spared    string    `json:"spared,omitempty"`   // why it is not ended, although it has no claim
	Stage     Stage     `json:"stage,omitempty"`
	Due       time.Time `json:"due,omitzero"`         // when it gets its next signal
	MemoryMiB int       `json:"memory_mib,omitempty"` // on that GPU; only in a status, and where the driver tells
}

// Phrase is "alice's process 12 (python)".
func (h Holder) Phrase() string {
	if h.Container != "" && h.UID != 0 {
		return fmt.Sprintf("%s's process %d (%s) in container %.12s", h.User, h.PID, h.Name, h.Container)
	}
	if h.Container != "" {
		return fmt.Sprintf("process %d (%s) in container %.12s", h.PID, h.Name, h.Container)
	}
	return fmt.Sprintf("%s's process %d (%s)", h.User, h.PID, h.Name)
}

// Fate is what will happen to the process, as a clause that starts with "it".
func (h Holder) Fate() string {
	due := h.Due.Local().Format(time.TimeOnly)
	switch {
	case h.Stage == Warned:
		return "it will get SIGTERM at " + due
	case h.Stage == Terminated:
		return "it was sent SIGTERM, and will get SIGKILL at " + due
	case h.Stage == Killed:
		return "it was sent SIGKILL"
	case h.Stage == Stuck:
		return "it was sent SIGKILL and has not exited, so the GPU is stuck"
	case h.Spared != "":
		return "it will not be killed: " + h.Spared
	case h.Standing == Exempted:
		return "it will not be killed: its user is exempt"
	case h.Standing.Unclaimed() || h.Standing == Exiting:
		return "it is about to end"
	}
	return "it will not be killed"
}

// Kill records that a process was sent a signal.
type Kill struct {
	Time   time.Time `json:"time"`
	Signal string    `json:"signal"`
	PID    int       `json:"pid"`
	UID    UID       `json:"uid"`
	Name   Text      `json:"name"`
	Reason string    `json:"reason"`
}

// Pass is the result of one pass over the GPUs' holders.
type Pass struct {
	Version int      `json:"version"`
	DryRun  bool     `json:"dry_run"`
	Strays  []Holder `json:"strays"` // each with the stage that it is now at
}
