package api

import (
	"fmt"
	"strconv"
	"time"
)

// JobID is Slurm's number for a job. Each task of an array and each component of a
// heterogeneous job has its own. 0 is no job.
type JobID uint32

func (id JobID) String() string { return strconv.FormatUint(uint64(id), 10) }

// ParseJobID reads a job's number.
func ParseJobID(text string) (JobID, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil || id == 0 {
		return 0, fmt.Errorf("%.40q is not a job's number", text)
	}
	return JobID(id), nil
}

// JobState says whether a job can be joined.
type JobState string

// Only a running job can be joined.
const (
	Starting  JobState = "starting"
	Running   JobState = "running"
	Suspended JobState = "suspended"
	Ending    JobState = "ending"
	// NoExternStep is a job that runs without the step that logins are adopted into.
	NoExternStep JobState = "no-extern-step"
)

// Obstacle says why a job in this state cannot be joined and what to do about it, or "" for a running job.
func (j Job) Obstacle() string {
	switch j.State {
	case Running:
		return ""
	case Starting:
		return fmt.Sprintf("job %d is starting; wait a moment, then enter it with: sessiond attach %[1]d", j.ID)
	case Suspended:
		return fmt.Sprintf("job %d is suspended; when it runs again, enter it with: sessiond attach %[1]d", j.ID)
	case NoExternStep:
		return fmt.Sprintf("job %d has no extern step for logins to join, because Slurm started it without "+
			"PrologFlags=Contain; get a shell in it with: srun --jobid=%[1]d --overlap --pty bash", j.ID)
	case Ending:
		return fmt.Sprintf("job %d is ending; start another with: srun --gres=gpu:1 --pty bash", j.ID)
	default:
		return fmt.Sprintf("job %d is %s", j.ID, j.State)
	}
}

// Job is a Slurm job on this node.
type Job struct {
	ID      JobID     `json:"id"`
	UID     UID       `json:"uid"`
	State   JobState  `json:"state"`
	Started time.Time `json:"started"`
}

// Choice is which job a user wants their logins to join: a job's number, or one of the constants.
type Choice string

// The choices that name no job.
const (
	NoChoice   Choice = ""
	ChooseAuto Choice = "auto"
	ChooseNone Choice = "none"
)

// Job returns the chosen job, or 0.
func (c Choice) Job() JobID {
	id, _ := ParseJobID(string(c))
	return id
}
