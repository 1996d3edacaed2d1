package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/etc"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/doctor"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// planStacks puts sshd's own file first, so that the module is there before a job check goes.
func (p *plan) planStacks(context.Context) error {
	lines := strings.TrimSpace(etc.PAMLines)
	if p.KeepPAM {
		p.note("PAM's files are not changed. Add these lines at the end of %s, "+
			"and of the files for login, cron and atd:\n%s",
			stackFile("sshd"), lines)
		return nil
	}
	for _, service := range pamconf.Services {
		err := p.planModule(service)
		if err == nil && service == "sshd" {
			err = p.planTakeover()
		}
		switch {
		case err != nil && service == "sshd":
			return fmt.Errorf("%w\nNothing was changed. Fix that, or run \"sessiond enable --keep-pam\" "+
				"and then add these lines at the end of %s yourself:\n%s", err, stackFile(service), lines)
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			p.note("%s is not changed: %v\n"+
				"Fix that and run this again, or add these lines at the end of the file yourself:\n%s",
				stackFile(service), err, lines)
		}
	}
	return nil
}

func (p *plan) note(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

// edit plans a change to a file of PAM's. If only the distribution has that file, path becomes a copy of it.
func (p *plan) edit(path string, how func(stack string) string) error {
	if at := slices.IndexFunc(p.stacks, func(c change) bool { return c.path == path }); at >= 0 {
		p.stacks[at].after = how(p.stacks[at].after)
		return nil
	}
	file, text, err := pamconf.Open(p.root, strings.TrimPrefix(path, pamconf.Dir+"/"))
	c := change{path: path, before: string(text), after: how(string(text)), existed: file == path}
	if !c.existed {
		c.copyOf = file
	}
	if err == nil && c.after != c.before {
		p.stacks = append(p.stacks, c)
	}
	return err
}

func (p *plan) planModule(service string) error {
	stack, err := pamconf.Read(p.root, service, pamconf.Session)
	if err != nil || stack.Index(pamconf.Module) >= 0 {
		return err
	}
	if skipping := stack.Skipping(len(stack)); skipping != nil {
		return lineError{stack[skipping[0]].Source,
			`this line can end the session stack early, so logins would skip ` + pamconf.Module + `. ` +
				`Make it "optional" or "required"`}
	}
	return p.edit(stackFile(service), withModule)
}

func (p *plan) planTakeover() error {
	session, _ := pamconf.Read(p.root, "sshd", pamconf.Session) // planModule has read it
	moduleFile := stackFile("sshd")
	for _, line := range session.Lines() {
		if line.ChecksForJob("sshd") {
			return lineError{line.Source,
				`gpu-sessiond can replace Slurm's module only in the account stack. Make this an "account" line`}
		} else if line.Module == pamconf.Module {
			moduleFile = line.EditIn
		}
	}
	t, err := readTakeover(p.root)
	if err != nil || t == nil {
		return err
	}
	if p.policy.Mode == policy.ModeBooking {
		return lineError{t.checks[0].Source,
			`this line requires a Slurm job to log in, but the policy has mode = "booking"`}
	}
	if err := t.checkOthers(p.root); err != nil {
		return err
	}
	if !p.policy.Enforce { // it goes on refusing, so the logins that are watched are those that it lets in
		p.note("%s still decides who can log in, until you end audit mode.",
			strings.TrimSuffix(t.checks[0].Module, ".so"))
		return p.carryOver(t)
	}
	p.tookOver = t
	if t.refusal() != nil {
		err = p.edit(moduleFile, func(stack string) string { return withOption(stack, api.AskAccount) })
	}
	for _, check := range t.checks {
		err = errors.Join(err, p.edit(check.EditIn, func(stack string) string {
			return withLineReplaced(stack, check, t.standIn(check))
		}))
	}
	err = errors.Join(err, p.carryOver(t))
	p.notes = append(p.notes, p.describe(t))
	return err
}

// carryOver leaves a key alone that the admin has set in the policy.
func (p *plan) carryOver(t *takeover) (err error) {
	choices, turnedOff := t.settings()
	for _, key := range slices.Sorted(maps.Keys(choices)) {
		if !p.text.Sets(key) && (p.policy.Enforce || choices[key] != string(policy.Deny)) {
			err = errors.Join(err, set(p, key, choices[key]))
		}
	}
	for _, key := range turnedOff {
		if !p.text.Sets(key) {
			err = errors.Join(err, set(p, key, false))
		}
	}
	return err
}

// describe says who gets in afterwards, and who gets GPUs.
func (p *plan) describe(t *takeover) string {
	var text strings.Builder
	text.WriteString("A user who has a job on this node logs in to that job, and gets its GPUs.\n")
	switch refused, refuses := t.refuses(noJob), p.policy.Login.WithoutJob == policy.Deny; {
	case refused != refuses:
		fmt.Fprintf(&text, "The policy sets login.without_job = %q, which changes who can log in without a job.\n"+
			"To keep today's behaviour, first remove that key from %s.\n", p.policy.Login.WithoutJob, policy.File)
	case !refused:
		text.WriteString("Other users can log in as before, and get no GPU.\n")
	case t.waysIn() == nil:
		text.WriteString("Other users are refused, as before.\n")
	default:
		text.WriteString("These lines still decide who can log in without a job. Such a login gets no GPU.\n")
		for _, line := range t.waysIn() {
			fmt.Fprintf(&text, "  %s: %s\n", line.Source, api.Text(strings.Join(strings.Fields(line.Text), " ")))
		}
	}
	text.WriteString("Only root and exempt users can open every GPU, " +
		"and only they can be sure to log in while the daemon is down.\n" +
		"To exempt your admins, add --exempt NAME, or set exempt.groups in " + policy.File + ".")
	return text.String()
}

// checkExternSteps is for a site that comes from pam_slurm, which asks slurmctld and so works without them.
func (p *plan) checkExternSteps(ctx context.Context) error {
	if p.tookOver == nil || p.policy.Login.WithoutJob != policy.Deny {
		return nil
	}
	if err := firstFailure(doctor.ExternSteps(ctx, p.policy)); err != nil {
		return fmt.Errorf("users who have a job would be refused: %w", err)
	}
	return nil
}

func firstFailure(report doctor.Report) error {
	for _, finding := range report.Findings {
		if finding.Result == doctor.Fail {
			at := ""
			if finding.File != "" {
				at = finding.String() + ": "
			}
			return fmt.Errorf("%s%s.\nNothing was changed. To fix it: %s", at, finding.Text, finding.Fix)
		}
	}
	return nil
}
