package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/why"
)

var errNotYours = errors.New("only root may ask about another user; use sudo")

// explain gathers the facts for "sessiond why".
func (d *daemon) explain(ctx context.Context, c caller, question api.Question) (api.Explanation, error) {
	v := d.view.Load()
	facts := why.Facts{Policy: v.policy, Mode: v.mode, GPUs: v.inventory.GPUs(), UID: c.uid}
	kills, _ := readKills() // the daemon logs it when it next writes
	var err error
	if question.User != "" {
		facts.UID, err = api.LookUpUser(ctx, question.User)
		facts.Subject = latestLogin(facts.UID)
		facts.AboutUser = true
	} else if facts.Subject, err = why.Observe(cmp.Or(question.PID, c.pid)); errors.Is(err, process.ErrEnded) {
		kills = slices.DeleteFunc(kills, func(k api.Kill) bool { return k.PID != question.PID || c.uid != 0 && k.UID != c.uid })
		return why.Gone(question.PID, kills), nil
	} else if err == nil {
		facts.UID, facts.AboutCaller = facts.Subject.Owner(), question.PID == 0
	}
	if err != nil {
		return api.Explanation{}, err
	}
	// Under su, a user's own process is in the slice of another.
	if c.uid != 0 && facts.UID != c.uid && (facts.AboutUser || facts.Subject.UID != c.uid) {
		return api.Explanation{}, errNotYours
	}

	facts.User, _ = facts.UID.LookUp(ctx)                     // a number will do
	facts.Exempt, _ = v.policy.Exempt.Exempts(ctx, facts.UID) // else not
	facts.Bookings = slices.DeleteFunc(d.describeAll(v, v.inForce().Bookings), func(b api.Booking) bool { return b.UID != facts.UID })
	facts.Kills = slices.DeleteFunc(kills, func(k api.Kill) bool { return k.UID != facts.UID || c.uid != 0 && k.UID != c.uid })
	jobs, _ := d.jobClaims(ctx, v)
	for _, job := range jobs {
		if job.UID == facts.UID {
			facts.Jobs = append(facts.Jobs, why.Job{Job: job.Job, GPUs: job.gpus})
		}
	}
	if found := d.findJobs(ctx, v, facts.UID); found.err == nil {
		facts.Obstacles = found.node.Obstacles(facts.UID, found.jobs, found.silent, v.inventory)
	}
	if subject := facts.Subject; subject != nil {
		facts.Run = gate.Scope{Name: subject.Place.Leaf()}.Run()
		facts.Open, facts.ProbeErr = v.probe(ctx, subject.Place)
		for _, verdict := range d.seen.Load().verdicts {
			if verdict.PID == subject.PID && !facts.AboutUser {
				facts.Holds = append(facts.Holds, fmt.Sprintf("GPU %d", verdict.GPU))
			}
		}
	}
	return why.Explain(facts), nil
}

// latestLogin returns a process of a user's newest login, or nil.
func latestLogin(uid api.UID) (latest *why.Subject) {
	for _, scope := range gate.Scopes() {
		if scope.UID != uid {
			continue
		}
		pids := scope.PIDs()
		if record, _ := api.ReadDocument[api.Session](recordFile(scope.Name)); record.Outcome == api.Adopted { // its scope has only the tether
			pids = []int{record.PID}
		}
		if pids == nil {
			continue
		}
		if subject, err := why.Observe(slices.Min(pids)); err == nil && (latest == nil || subject.Started.After(latest.Started)) {
			latest = subject
		}
	}
	return latest
}
