package why

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

const jobVariable = "SLURM_JOB_ID"

// NotYet is the kind of the note about a booking that has not started.
const NotYet = "not-yet"

// notes returns the possible reasons why the user does not find the GPUs that they expect.
func (f Facts) notes() []api.Puzzle {
	notes := []api.Puzzle{}
	add := func(kind, text string) {
		if text != "" {
			notes = append(notes, api.Puzzle{Kind: kind, Text: text})
		}
	}
	if f.ProbeErr != nil {
		add("unproven", "The kernel could not be asked: "+f.ProbeErr.Error())
	}
	add("idle", f.Idled)
	for _, b := range f.Bookings {
		if b.Missing != nil {
			add("missing", b.MissingNote())
		} else {
			add(NotYet, notYet(b))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(f.Obstacles)) {
		if text := f.Obstacles[id]; !f.Exempt && (f.AboutUser || !f.inJob() || f.Subject.Job != id) {
			add("not-joinable", strings.ToUpper(text[:1])+text[1:])
		}
	}
	if f.AboutUser {
		for _, job := range f.Jobs {
			if f.Obstacles[job.ID] == "" {
				add("job", fmt.Sprintf("Job %d is %s. Logins that have joined it have %s.",
					job.ID, job.State, job.GPUs.Phrase()))
			}
		}
		return notes
	}
	add(f.outsideJob())
	add("sudo", f.otherUser())
	add("environment", f.staleVariable())
	if f.Holds != nil {
		add("holds", "It has "+strings.Join(f.Holds, ", ")+" open now. "+
			"A process keeps a GPU that it has opened, even after it loses the right to open it.")
	}
	return notes
}

func notYet(b api.Booking) string {
	switch b.State {
	case api.Queued:
		return fmt.Sprintf("Booking %d is number %d in the queue.", b.ID, b.Position)
	case api.Scheduled:
		return fmt.Sprintf("Booking %d starts at %s.", b.ID, when.Format(b.Start))
	case api.Pending:
		return b.Waits()[0]
	default:
		return ""
	}
}

// ancestor returns the oldest one whose name starts with one of names.
func (s Subject) ancestor(names ...string) (Process, bool) {
	for _, p := range slices.Backward(s.Ancestors) {
		if slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(string(p.Name), name) }) {
			return p, true
		}
	}
	return Process{}, false
}

// login returns the oldest process of the subject's own cgroup that it descends from, and the oldest below sshd.
func (s Subject) login() (first, shell Process) {
	first, shell = s.Process, s.Process
	for _, p := range s.Ancestors {
		if p.Place != s.Place {
			break
		}
		if first = p; !strings.HasPrefix(string(p.Name), "sshd") {
			shell = p
		}
	}
	return first, shell
}

// outsideJob says why a process is not in the job that has its user's GPUs.
func (f Facts) outsideJob() (kind, text string) {
	s := *f.Subject
	job, hasJob := f.gpuJob()
	if f.inJob() && hasJob && job.ID != s.Job && len(f.Open) == 0 {
		return "other-job", fmt.Sprintf("This job has no GPU. Job %d has %s.", job.ID, job.GPUs.Phrase())
	}
	if f.inJob() || f.Exempt {
		return "", ""
	}
	if mover, moved := s.leftJob(); moved {
		return "sudo", fmt.Sprintf("%s opened a new session, and that session is outside the job. Exit that shell, "+
			`or use plain "sudo COMMAND", which stays in the job.`, mover.Name)
	}
	if !hasJob {
		return "", ""
	}
	first, shell := s.login()
	has := fmt.Sprintf("job %d, which has %s", job.ID, job.GPUs.Phrase())
	server, multiplexed := s.ancestor("tmux", "screen", "SCREEN")
	switch _, allocated := s.ancestor("salloc"); {
	case allocated:
		return "salloc", "salloc runs its shell in your login, outside " + has +
			`. Start your programs with srun, or run "sessiond attach".`
	case multiplexed:
		return "multiplexer", fmt.Sprintf("It runs under %s (process %d), which was started outside %s. "+
			"All of that server's panes stay outside the job, even from a new login.", server.Name, server.PID, has)
	case first.Started.After(job.Started):
		return "not-joined", "Its login did not join " + has +
			`. "sessiond job list" shows which job the next login will join.`
	case shell.Started.After(job.Started) && first.PID != shell.PID:
		return "shared-connection", "Its SSH connection was opened before the start of " + has +
			". ControlMaster or an editor keeps using that connection. To open a new one: ssh -S none HOST"
	}
	return "older-shell", "Its login began before the start of " + has + ", so it is outside that job."
}

// leftJob returns the sudo or su that stands between the subject and a job.
func (s Subject) leftJob() (mover Process, moved bool) {
	for _, p := range s.Ancestors {
		if slurm.InJobCgroup(p.Place) {
			return mover, moved
		}
		if p.Name == "sudo" || p.Name == "su" {
			mover, moved = p, true
		}
	}
	return Process{}, false
}

func (f Facts) otherUser() string {
	if _, moved := f.Subject.leftJob(); moved || f.Subject.UID == f.UID || !f.inSlice() || f.Exempt {
		return ""
	}
	return fmt.Sprintf("It runs as user %d, but inside %s's login. sudo and su change the user, but not the GPUs. "+
		"Log in as that user, or ask the administrator to make %[2]s exempt.", f.Subject.UID, f.User)
}

// mayName reports whether an entry of CUDA_VISIBLE_DEVICES can be a GPU's UUID, or the start of it.
func mayName(entry string, gpu api.GPU) bool {
	switch {
	case strings.HasPrefix(entry, "MIG-GPU-"): // an older form, which has the card's UUID
		return gpu.IsPart()
	case strings.HasPrefix(entry, "GPU-") && gpu.IsPart():
		return gpu.Part.CardUUID == "" || strings.HasPrefix(gpu.Part.CardUUID, entry)
	case strings.HasPrefix(entry, "GPU-"), strings.HasPrefix(entry, "MIG-") && gpu.IsPart():
		return gpu.UUID == "" || strings.HasPrefix(gpu.UUID, entry)
	}
	return false
}

// staleVariable says how CUDA_VISIBLE_DEVICES, or its like, hides what the kernel allows.
func (f Facts) staleVariable() string {
	for _, index := range f.Open {
		runtime := gpu.RuntimeOf(f.gpu(index))
		open := slices.DeleteFunc(slices.Clone(f.Open), func(i int) bool {
			return gpu.RuntimeOf(f.gpu(i)).Name != runtime.Name
		})
		for _, name := range runtime.Variables {
			value, set := f.Subject.Env[name]
			if hidden := len(open) - f.usable(value, open); set && hidden > 0 {
				return fmt.Sprintf("%s=%.60s hides %d of these GPUs from %s, which numbers them from 0. "+
					"To use them all: unset %[1]s", name, api.Text(value), hidden, runtime.Name)
			}
		}
	}
	return ""
}

// usable counts the entries of such a variable before the first that names no open GPU, where the runtime stops.
func (f Facts) usable(value string, open []int) (count int) {
	for entry := range strings.SplitSeq(value, ",") {
		entry = strings.TrimSpace(entry)
		index, err := strconv.Atoi(entry)
		byUUID := slices.ContainsFunc(open, func(i int) bool { return mayName(entry, f.gpu(i)) })
		if (err != nil || index < 0 || index >= len(open)) && !byUUID {
			break
		}
		count++
	}
	return count
}
