package setup

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// takeover is what the job checks in sshd's account stack mean. A job check is a line of pam_slurm_adopt or pam_slurm.
// The lines around them are never translated: they stay, and PAM goes on evaluating them.
type takeover struct {
	stack  pamconf.Stack
	checks []pamconf.Line
}

// lineError is a line whose meaning cannot be carried over.
type lineError struct {
	api.Source
	why string
}

func (e lineError) Error() string { return fmt.Sprintf("%s: %s", e.Source, e.why) }

// situation gives what a job check returns for one kind of login.
type situation func(check pamconf.Line) pamconf.Result

func hasJob(pamconf.Line) pamconf.Result     { return pamconf.Success }
func turnedDown(pamconf.Line) pamconf.Result { return pamconf.Denied }

// byOption reads an option as pam_slurm_adopt does: by prefix, and with its default for anything else.
// pam_slurm has none of them.
func byOption(name string, results map[string]pamconf.Result, byDefault, ofPAMSlurm pamconf.Result) situation {
	return func(check pamconf.Line) pamconf.Result {
		if check.Module == pamconf.Slurm {
			return ofPAMSlurm
		}
		for value, result := range results {
			if optionIs(check, name, value) {
				return result
			}
		}
		return byDefault
	}
}

func optionIs(line pamconf.Line, name, value string) bool {
	return strings.HasPrefix(strings.ToLower(line.Option(name)), value)
}

var (
	denies = map[string]pamconf.Result{"deny": pamconf.Denied}
	noJob  = byOption("action_no_jobs", map[string]pamconf.Result{"ignore": pamconf.Ignored}, pamconf.Denied,
		pamconf.Denied)
	severalJobs  = byOption("action_unknown", denies, pamconf.Success, pamconf.Success)
	adoptFailure = byOption("action_adopt_failure", denies, pamconf.Success, pamconf.Success)

	lookupFailure = byOption("action_generic_failure",
		map[string]pamconf.Result{"deny": pamconf.Denied, "allow": pamconf.Success}, pamconf.Ignored, pamconf.Denied)
)

// readTakeover returns nil if sshd has no job check.
func readTakeover(root fs.FS) (*takeover, error) {
	stack, err := pamconf.Read(root, "sshd", pamconf.Account)
	t := &takeover{stack: stack}
	for _, line := range stack.Lines() {
		if line.ChecksForJob("sshd") && !t.has(line) { // a file may be included twice
			t.checks = append(t.checks, line)
		}
	}
	if err != nil || t.checks == nil {
		return nil, err
	}
	if t.compare(noJob).OnlySecond {
		return nil, lineError{t.checks[0].Source,
			"with this line, a user who has a job can be refused, although the same user could log in without a job. " +
				"gpu-sessiond cannot take over such a rule"}
	}
	return t, nil
}

func (t *takeover) has(line pamconf.Line) bool {
	return slices.ContainsFunc(t.checks, func(check pamconf.Line) bool { return check.Source == line.Source })
}

// compare sets a login with a job against one in a situation.
func (t *takeover) compare(other situation) pamconf.Difference {
	return t.stack.Compare(func(line pamconf.Line) ([2]pamconf.Result, bool) {
		return [2]pamconf.Result{hasJob(line), other(line)}, t.has(line)
	})
}

// refuses reports whether a situation can be what keeps a login out.
func (t *takeover) refuses(in situation) bool { return t.compare(in).OnlyFirst }

// refusal is the situation that the module asks the stack about, or nil if the job checks never keep anyone out.
func (t *takeover) refusal() situation {
	switch {
	case t.refuses(noJob):
		return noJob
	case t.refuses(severalJobs) || t.refuses(adoptFailure) || t.refuses(lookupFailure):
		return turnedDown
	}
	return nil
}

// standIn is the line to put in a job check's place. It needs no module of ours, so root gets in without one.
func (t *takeover) standIn(check pamconf.Line) string {
	success, failure := check.Action(pamconf.Success), check.Action(pamconf.Ignored)
	var tests []string
	if refusal := t.refusal(); refusal != nil {
		failure, tests = check.Action(refusal(check)), []string{"ruser != " + api.NoJobCaller}
	}
	if t.standsAside(check) {
		tests = append(tests, "service = sshd", "uid ne 0")
	}
	if tests == nil {
		return "account " + pamconf.Control(success, failure) + " pam_permit.so"
	}
	return "account " + pamconf.Control(success, failure) + " pam_succeed_if.so quiet " + strings.Join(tests, " ")
}

// standsAside reports whether a stand-in can ignore root and other services, as pam_slurm_adopt does.
// It has only two results, so it can where ignoring and failing come to the same. Otherwise it succeeds for them.
func (t *takeover) standsAside(check pamconf.Line) bool {
	refusal := t.refusal()
	return check.Module == pamconf.SlurmAdopt &&
		(refusal == nil || check.Action(refusal(check)) == check.Action(pamconf.Ignored))
}

// checkOthers makes sure that the stand-ins change nothing for root, nor for other services that include their files.
func (t *takeover) checkOthers(root fs.FS) error {
	for _, service := range pamconf.Names(root) {
		stack, _ := pamconf.Read(root, service, pamconf.Account) // one that cannot be read lets nobody in
		at := slices.IndexFunc(stack.Lines(), t.has)
		if at < 0 || service != "sshd" && t.isOnlyIncluded(service) {
			continue
		}
		first := stack.Lines()[at]
		if service != "sshd" && first.ChecksForJob(service) {
			return lineError{first.Source,
				fmt.Sprintf("this line requires a Slurm job for %s too, but gpu-sessiond replaces it only for sshd. "+
					"Move it to %s", service, stackFile("sshd"))}
		}
		difference := stack.Compare(func(line pamconf.Line) ([2]pamconf.Result, bool) {
			switch {
			case !t.has(line):
				return [2]pamconf.Result{}, false
			case line.Module == pamconf.Slurm: // it succeeds for root
				return [2]pamconf.Result{pamconf.Success, pamconf.Success}, true
			case t.standsAside(line):
				return [2]pamconf.Result{pamconf.Ignored, pamconf.Ignored}, true
			}
			return [2]pamconf.Result{pamconf.Ignored, pamconf.Success}, true
		})
		if difference != (pamconf.Difference{}) {
			return lineError{first.Source, fmt.Sprintf(
				`replacing this line would change whether root can log in through %s. `+
					`Make the line "required", and put it after pam_unix`, service)}
		}
	}
	return nil
}

// isOnlyIncluded reports whether a name is that of a piece of sshd's stack, and so not of a service.
func (t *takeover) isOnlyIncluded(name string) bool {
	return !slices.Contains(pamconf.Services, name) &&
		slices.ContainsFunc(t.stack.Lines(), func(line pamconf.Line) bool { return path.Base(line.File) == name })
}

// waysIn returns the lines that may let a login in without a job.
func (t *takeover) waysIn() (lines []pamconf.Line) {
	// Those that can skip a job check, and those that one can skip.
	all := pamconf.Stack(t.stack.Lines())
	past := false
	for i, line := range all {
		if t.has(line) {
			past = past || line.Action(pamconf.Success) != pamconf.OK
			continue
		}
		skips := false
		for j := i + 1; j < len(all); j++ {
			skips = skips || t.has(all[j]) && slices.Contains(all.Skipping(j), i)
		}
		if (skips || past) && line.Module != "pam_deny.so" {
			lines = append(lines, line)
		}
	}
	return lines
}

// settings are the policy's keys that do what the job checks' options did.
func (t *takeover) settings() (choices map[string]string, turnedOff []string) {
	action := func(in situation) string {
		if t.refuses(in) {
			return string(policy.Deny)
		}
		return string(policy.Confine)
	}
	first := t.checks[0] // which is the one that adopts
	choices = map[string]string{
		"login.without_job":    action(noJob),
		"slurm.adopt_failure":  action(adoptFailure),
		"slurm.lookup_failure": action(lookupFailure),
		"slurm.several_jobs":   string(policy.Newest),
		"slurm.node_name":      first.Option("nodename"),
	}
	if optionIs(first, "action_unknown", "allow") || optionIs(first, "action_unknown", "deny") {
		choices["slurm.several_jobs"] = action(severalJobs)
	}
	level := strings.ToLower(cmp.Or(first.Option("log_level"), "info"))
	if slices.Contains([]string{"quiet", "fatal", "error", "0", "1", "2"}, level) {
		choices["log_level"] = string(policy.LogWarning)
	} else if level != "info" && level != "3" {
		choices["log_level"] = string(policy.LogDebug)
	}
	if optionIs(first, "disable_x11", "1") {
		turnedOff = append(turnedOff, "slurm.x11")
	}
	if optionIs(first, "join_container", "false") {
		turnedOff = append(turnedOff, "slurm.join_container")
	}
	return choices, turnedOff
}
