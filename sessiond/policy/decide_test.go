package policy

import (
	"errors"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func running(ids ...api.JobID) (jobs []api.Job) {
	for _, id := range ids {
		jobs = append(jobs, api.Job{ID: id, State: api.Running})
	}
	return jobs
}

func mustParse(t *testing.T, text string) Policy {
	t.Helper()
	p, err := Parse("policy", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestDecide(t *testing.T) {
	const (
		deny      = "login.without_job = 'deny'\n"
		onRequest = "slurm.adopt = 'on-request'\n"
	)
	suspended := []api.Job{{ID: 9, State: api.Suspended}}
	source := func(id api.JobID) func() api.JobID { return func() api.JobID { return id } }
	// A case without a Source would panic if another node were asked.
	for name, c := range map[string]struct {
		policy  string
		facts   Facts
		outcome api.Outcome
		job     api.JobID
		reason  string
	}{
		"no job confines":  {"", Facts{}, api.Confined, 0, NoJobs},
		"no job is denied": {deny, Facts{}, api.Refused, 0, NoJobs},
		"a suspended job is no job": {
			deny, Facts{Jobs: suspended, Choice: "9"}, api.Refused, 0, "job 9 is suspended",
		},
		"the one running job is joined": {
			"", Facts{Jobs: append(suspended, running(1)...)}, api.Adopted, 1, "",
		},
		"a choice comes before the source": {"", Facts{Jobs: running(2, 1), Choice: "1"}, api.Adopted, 1, ""},
		"the source comes before the newest": {
			"", Facts{Jobs: running(2, 1), Source: source(1)}, api.Adopted, 1, "",
		},
		"another's source job is ignored": {
			"", Facts{Jobs: running(2, 1), Source: source(7)}, api.Adopted, 2, "",
		},
		"the choice of an ended job is ignored": {"", Facts{Jobs: running(2), Choice: "1"}, api.Adopted, 2, ""},
		"several jobs confine": {
			"slurm.several_jobs = 'confine'", Facts{Jobs: running(2, 1), Source: source(0)},
			api.Confined, 0, "several",
		},
		"several jobs are denied": {
			"slurm.several_jobs = 'deny'", Facts{Jobs: running(2, 1), Source: source(0)}, api.Refused, 0, "several",
		},
		"none stays out": {
			"", Facts{Jobs: running(1), Choice: api.ChooseNone}, api.Confined, 0, "you chose",
		},
		"an old none is no way around deny": {
			deny, Facts{Jobs: running(1), Choice: api.ChooseNone}, api.Adopted, 1, "",
		},
		"on-request waits": {onRequest, Facts{Jobs: running(1)}, api.Confined, 0, "on request"},
		"on-request admits a job's owner": {
			onRequest + deny, Facts{Jobs: running(1)}, api.Confined, 0, "on request",
		},
		"auto is a request": {
			onRequest, Facts{Jobs: running(1), Choice: api.ChooseAuto}, api.Adopted, 1, "",
		},
		"a request ends with its job": {
			onRequest, Facts{Jobs: running(2), Choice: "1"}, api.Confined, 0, "on request",
		},
		"a failed lookup confines": {
			deny, Facts{LookupErr: errors.New("no spool")}, api.Confined, 0, "no spool",
		},
		"a failed lookup is denied if so decided": {
			"slurm.lookup_failure = 'deny'", Facts{LookupErr: errors.New("no spool")}, api.Refused, 0, "no spool",
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := mustParse(t, c.policy).Decide(c.facts)
			if got.Outcome != c.outcome || got.Job != c.job || !strings.Contains(got.Reason, c.reason) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestJobToAttach(t *testing.T) {
	const ask = "slurm.several_jobs = 'confine'"
	for name, c := range map[string]struct {
		policy  string
		wanted  api.JobID
		choice  api.Choice
		job     api.JobID
		problem string
	}{
		"the named job":              {"", 1, "2", 1, ""},
		"the chosen job":             {ask, 0, "1", 1, ""},
		"the newest, despite none":   {"", 0, api.ChooseNone, 2, ""},
		"no guess where none is let": {ask, 0, "", 0, "Choose one"},
		"not someone else's":         {"", 7, "", 0, "you have no job 7"},
	} {
		job, err := mustParse(t, c.policy).JobToAttach(c.wanted, running(2, 1), c.choice)
		if err == nil && job != c.job || err != nil && (c.problem == "" || !strings.Contains(err.Error(), c.problem)) {
			t.Errorf("%s: got job %d, %v", name, job, err)
		}
	}
}
