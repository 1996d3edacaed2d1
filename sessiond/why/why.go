// Package why explains which GPUs a process may open, which rule decided that, and how to get one.
// Unlike the rest, it may go by the names of programs: it only gives advice.
package why

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/container"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/units"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

const shownKills = 5

// Job is a job, and the GPUs that it can open.
type Job struct {
	api.Job
	GPUs api.Indexes
}

// Facts is what is known of a process, and of the user whose rule it is under.
type Facts struct {
	Policy policy.Policy
	Mode   policy.Mode
	GPUs   []api.GPU

	UID      api.UID
	User     string
	Exempt   bool
	Jobs     []Job // newest first
	Bookings []api.Booking
	Kills    []api.Kill // oldest first
	Idled    string     // why their last booking was given back, if for idleness
	// Obstacles says why, for each job that cannot be joined.
	Obstacles map[api.JobID]string

	Subject     *Subject // nil for a user who is not logged in
	AboutUser   bool     // Subject only stands for their logins
	AboutCaller bool     // Subject is the command that asks
	Run         api.BookingID
	Open        api.Indexes // the kernel's word; nil without it
	ProbeErr    error
	Holds       []string // the GPUs that it has open
}

// Explain answers for a process that is there, or for a user.
func Explain(f Facts) api.Explanation {
	e := api.Explanation{Version: api.ReportVersion, Subject: f.subject(), Puzzles: f.notes(), Kills: latest(f.Kills)}
	if f.Open != nil {
		e.GPUs = &f.Open
	}
	var expected api.Indexes
	e.Rule, e.Reason, expected = f.rule()
	managed := slices.DeleteFunc(slices.Clone(f.Open), func(index int) bool { return !f.gpu(index).Managed })
	if f.Open != nil && expected != nil && !slices.Equal(managed, expected) {
		e.Puzzles = append(e.Puzzles, api.Puzzle{Kind: "mismatch", Text: fmt.Sprintf(
			"By sessiond's rules it should have %s. The cause may be a device list on another systemd unit, or on a "+
				"container. The administrator can try: sudo sessiond policy reload", expected.Phrase())})
	}
	if len(managed) == 0 {
		e.Command = f.command()
	}
	return e
}

// Gone answers for a process that has ended, from the signals that it was sent.
func Gone(pid int, kills []api.Kill) api.Explanation {
	e := api.Explanation{
		Version: api.ReportVersion, Subject: fmt.Sprintf("Process %d", pid), Reason: "it is not running",
		Puzzles: []api.Puzzle{}, Kills: latest(kills),
	}
	if len(kills) == 0 {
		e.Reason += ", and sessiond has no record of killing it. Other causes: Slurm kills a job's processes " +
			"when the job ends, and the kernel kills processes when memory runs out"
	}
	return e
}

func latest(kills []api.Kill) []api.Kill {
	return append([]api.Kill{}, kills[max(0, len(kills)-shownKills):]...)
}

func (f Facts) subject() string {
	switch {
	case f.Subject == nil:
		return f.User + "'s next login"
	case f.AboutUser:
		return f.User + "'s newest login"
	case f.AboutCaller:
		return "This shell"
	}
	text := fmt.Sprintf("Process %d (%s)", f.Subject.PID, f.Subject.Name)
	if _, owned := container.At(f.Subject.Place); owned {
		text += fmt.Sprintf(" in %s's container %.12s", f.User, container.ID(f.Subject.Place))
	}
	return text
}

func (f Facts) inJob() bool { return f.Subject != nil && slurm.InJobCgroup(f.Subject.Place) }

// rule returns what decides, and the managed GPUs that it gives. Those are nil where it is not ours to say.
func (f Facts) rule() (_ api.Rule, reason string, gives api.Indexes) {
	if f.inJob() {
		job := "a job"
		if f.Subject.Job != 0 {
			job = "job " + f.Subject.Job.String()
		}
		return api.RuleJob, "it is in " + job + ", so it has the GPUs that Slurm gave to that job", nil
	}
	if !f.Policy.Enforce && f.Run == 0 {
		return api.RuleNone, "the policy has enforce = false, so sessiond blocks no GPU", nil
	}
	if f.Subject != nil && !f.inSlice() {
		return f.outsideRule()
	}
	active := slices.DeleteFunc(slices.Clone(f.Bookings), func(b api.Booking) bool { return b.State != api.Active })
	if i := slices.IndexFunc(active, func(b api.Booking) bool { return b.ID == f.Run }); i >= 0 {
		return api.RuleBooking, `"sessiond run" gave it only the GPUs of ` + f.describe(active[i]), active[i].GPUs
	}
	if f.Exempt {
		return api.RuleExemption, "the policy lets " + f.User + " open every GPU, as an exempt user", f.managed()
	}
	gives = api.Indexes{}
	var bookings []string
	for _, b := range active {
		if !b.Nested {
			gives, bookings = append(gives, b.GPUs...), append(bookings, f.describe(b))
		}
	}
	slices.Sort(gives)
	switch {
	case bookings != nil:
		return api.RuleBooking, f.userHas() + strings.Join(bookings, ", and "), gives
	case f.Subject != nil && !strings.HasSuffix(f.Subject.Place.Leaf(), ".scope"):
		return api.RuleFloor, fmt.Sprintf("%s. It runs in %s, where the same rule applies as in %s's logins",
			f.lacks(), api.Text(f.Subject.Place.Leaf()), f.User), gives
	}
	return api.RuleScope, f.lacks(), gives
}

// userHas says "you" only to the user whose rule it is. After sudo or su, another one is asking.
func (f Facts) userHas() string {
	if f.AboutCaller && f.Subject != nil && f.Subject.UID == f.UID {
		return "you have "
	}
	return f.User + " has "
}

// lacks is the reason for having no managed GPU.
func (f Facts) lacks() string {
	if f.Mode == policy.ModeSlurm {
		return "it is not inside a Slurm job, and only jobs get GPUs on this machine"
	}
	if slices.ContainsFunc(f.Bookings, func(b api.Booking) bool { return notYet(b) != "" }) {
		return f.userHas() + "a booking, but it has not started yet"
	}
	return f.userHas() + "no booking"
}

func (f Facts) describe(b api.Booking) string {
	name := "booking " + b.ID.String()
	if b.UID != f.UID {
		name += " (shared by " + b.User + ")"
	}
	if b.Rolling { // its End keeps moving
		return name + ", until its command ends"
	}
	return name + ", until " + when.Format(b.End)
}

func (f Facts) outsideRule() (api.Rule, string, api.Indexes) {
	switch origin, owned := container.At(f.Subject.Place); {
	case owned && origin.Kind == container.Exempt:
		return api.RuleExemption, f.User + " was exempt when the container was created", nil
	case owned && origin.Job == 0:
		return api.RuleFloor, "the container was created by a service that gets no GPU (login.confine_units)", nil
	case owned && origin.Ended():
		return api.RuleFloor, fmt.Sprintf("the container was created in job %d, which has ended. "+
			"Remove it, and create it again in a running job", origin.Job), api.Indexes{}
	case owned:
		return api.RuleJob, fmt.Sprintf("the container was created in job %d, and has its GPUs", origin.Job), nil
	}
	if unit := units.Assigned(f.Policy, f.Subject.Place); unit != "" {
		return api.RuleFloor, "[services] in the policy limits " + unit + " to the GPUs that are assigned to it", nil
	}
	if container.Ownerless(f.Subject.Place) {
		return api.RuleNone, `its container has no owner, so sessiond does not limit it. A Docker container ` +
			`has an owner only if a user created it after "sudo sessiond enable --docker"`, nil
	}
	for _, unit := range f.Subject.Place.Units() {
		if slices.Contains(f.Policy.Login.ConfineUnits, unit) {
			return api.RuleFloor, "it runs in " + unit + ", which gets no GPU (login.confine_units)", api.Indexes{}
		}
	}
	return api.RuleNone, fmt.Sprintf("it runs in %s, outside every user's slice, so sessiond does not limit it",
		api.Text(f.Subject.Place.Unit)), nil
}

// gpu finds a GPU by its index, which is not its place in GPUs: a card that is split leaves a gap.
func (f Facts) gpu(index int) api.GPU {
	if i := slices.IndexFunc(f.GPUs, func(gpu api.GPU) bool { return gpu.Index == index }); i >= 0 {
		return f.GPUs[i]
	}
	return api.GPU{}
}

func (f Facts) managed() api.Indexes {
	indexes := api.Indexes{}
	for _, gpu := range f.GPUs {
		if gpu.Managed {
			indexes = append(indexes, gpu.Index)
		}
	}
	return indexes
}

// gpuJob returns the job whose GPUs the user is most likely after.
func (f Facts) gpuJob() (Job, bool) {
	jobs := slices.DeleteFunc(slices.Clone(f.Jobs), func(job Job) bool {
		return job.State != api.Running || len(job.GPUs) == 0 || f.Obstacles[job.ID] != ""
	})
	if len(jobs) == 0 {
		return Job{}, false
	}
	named := slices.IndexFunc(jobs, func(job Job) bool {
		return f.Subject != nil && (job.ID == f.Subject.Job || job.ID.String() == f.Subject.Env[jobVariable])
	})
	return jobs[max(0, named)], true
}

func (f Facts) command() string {
	job, hasJob := f.gpuJob()
	switch {
	case f.Subject != nil && f.Subject.UID != f.UID && !f.AboutUser && f.Subject.UID != 0:
		return "" // a booking or a job of this user's would not reach another's slice
	case f.Mode == policy.ModeBooking && f.Subject != nil && !f.inSlice():
		return "sessiond run -- COMMAND"
	case f.Mode == policy.ModeBooking:
		return "sessiond book"
	case hasJob:
		return "sessiond attach " + job.ID.String()
	case !f.inJob() && slices.ContainsFunc(f.Jobs, f.isInTheWay):
		return "" // its obstacle says what to do, which is not to start another job
	}
	return "srun --gres=gpu:1 --pty bash"
}

func (f Facts) isInTheWay(job Job) bool { return f.Obstacles[job.ID] != "" && job.State != api.Ending }

func (f Facts) inSlice() bool {
	_, inSlice := f.Subject.Place.User()
	return inSlice
}
