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
		p.note("PAM is left alone. Put these lines last in %s, and in those of login, cron and atd:\n%s",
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
			return fmt.Errorf("%w\nNothing was changed. Mend that, or run \"sessiond enable --keep-pam\" "+
				"and then put these lines last in %s yourself:\n%s", err, stackFile(service), lines)
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			p.note("%s is left alone: %v\nMend that and run this again, or put these lines last in it yourself:\n%s",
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
		return puzzleError{stack[skipping[0]].Source,
			`this line can end the session stack early, so that logins would skip the gate; ` +
				`make it "optional" or "required"`}
	}
	return p.edit(stackFile(service), withModule)
}

func (p *plan) planTakeover() error {
	session, _ := pamconf.Read(p.root, "sshd", pamconf.Session) // planModule has read it
	moduleFile := stackFile("sshd")
	for _, line := range session.Lines() {
		if line.ChecksForJob("sshd") {
			return puzzleError{line.Source,
				"Slurm's module is taken over from the account stack only; move this line there"}
		} else if line.Module == pamconf.Module {
			moduleFile = line.EditIn
		}
	}
	t, err := readTakeover(p.root)
	if err != nil || t == nil {
		return err
	}
	if p.policy.Mode == policy.ModeBooking {
		return puzzleError{t.checks[0].Source, `this line asks for a Slurm job, but the policy has mode = "booking"`}
	}
	if err := t.checkOthers(p.root); err != nil {
		return err
	}
	if !p.policy.Enforce { // it goes on refusing, so the logins that are watched are those that it lets in
		p.note("%s stays in force while you watch.", strings.TrimSuffix(t.checks[0].Module, ".so"))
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
	text.WriteString("A user who has a job here joins it, and has its GPUs.\n")
	switch refused, refuses := t.refuses(noJob), p.policy.Login.WithoutJob == policy.Deny; {
	case refused != refuses:
		fmt.Fprintf(&text, "Who gets in without a job changes, because the policy sets login.without_job = %q.\n"+
			"To keep it as it is, remove that key from %s before you go on.\n", p.policy.Login.WithoutJob, policy.File)
	case !refused:
		text.WriteString("Other users get in as before, and have no GPU.\n")
	case t.waysIn() == nil:
		text.WriteString("Other users are refused, as before.\n")
	default:
		text.WriteString("These lines go on deciding who gets in without a job. Such a login has no GPU.\n")
		for _, line := range t.waysIn() {
			fmt.Fprintf(&text, "  %s: %s\n", line.Source, api.Text(strings.Join(strings.Fields(line.Text), " ")))
		}
	}
	text.WriteString("Only root and exempt users have every GPU, and are sure to get in while the daemon is down.\n" +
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
			return fmt.Errorf("%s%s; %s. Nothing was changed", at, finding.Text, finding.Fix)
		}
	}
	return nil
}
