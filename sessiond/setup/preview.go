package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/etc"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/front"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

const shownHolders = 20

// changes are the files that will differ.
func (p *plan) changes() []change {
	if p.policyFile.after == p.policyFile.before {
		return p.stacks
	}
	return append([]change{p.policyFile}, p.stacks...)
}

// show says what will change. It fails if that would cost anyone a process.
func (p *plan) show(ctx context.Context, out io.Writer) error {
	for _, c := range p.changes() {
		c.show(out)
	}
	item := func(due bool, name, what string) {
		if due {
			fmt.Fprintf(out, "%s\n  %s\n", name, what)
		}
	}
	item(p.floorDue, api.FloorFile, "will close the GPUs to every user but root, from boot")
	item(p.selinuxDue, selinuxModule, "will be loaded")
	item(p.bootDue, unit, "will start at each boot")
	item(p.daemon != "", unit, fmt.Sprintf("will %s now", p.daemon))
	item(p.front == ActionStart, front.SocketUnit,
		"will be a proxy on "+front.PublicSocket+", and give each container the GPUs of the user who creates it")
	item(p.front == ActionStop, front.SocketUnit, "will stop, and no longer be a proxy on "+front.PublicSocket)
	var err error
	if (p.first || p.closesAMD) && !p.Image {
		err = p.showHolders(ctx, out)
	}
	p.showNotes(out)
	return err
}

func (p *plan) showNotes(out io.Writer) {
	for _, note := range p.notes {
		fmt.Fprintln(out, "\nnote:", note)
	}
}

// showUnchanged fails if the daemon has a problem, as an enable that starts it would.
func (p *plan) showUnchanged(out io.Writer) error {
	fmt.Fprintln(out, "There is nothing to change: gpu-sessiond is already set up this way.")
	p.showNotes(out)
	if err := p.status.Err(); err != nil && !p.DryRun {
		return fmt.Errorf("the daemon has a problem. For details: journalctl -u %s\n%w", unit, err)
	}
	return nil
}

func (c change) show(out io.Writer) {
	switch {
	case c.existed:
		fmt.Fprintln(out, c.path)
	case c.copyOf != "":
		fmt.Fprintf(out, "%s (new, a copy of %s)\n", c.path, c.copyOf)
	default:
		fmt.Fprintln(out, c.path, "(new, with the defaults as comments)")
	}
	removed, added := c.lines()
	for _, line := range removed {
		fmt.Fprintln(out, "  -", api.Text(line))
	}
	for _, line := range added {
		fmt.Fprintln(out, "  +", api.Text(line))
	}
}

// lines are those that differ, without comments. A new policy is compared with the default one.
func (c change) lines() (removed, added []string) {
	before := c.before
	if !c.existed && c.copyOf == "" {
		before = etc.Policy
	}
	return linesOnlyIn(before, c.after), linesOnlyIn(c.after, before)
}

func linesOnlyIn(text, other string) (lines []string) {
	others := strings.Split(other, "\n")
	for line := range strings.SplitSeq(text, "\n") {
		code, _, _ := strings.Cut(line, replacedMark)
		if words := strings.Fields(code); len(words) > 0 && words[0][0] != '#' && !slices.Contains(others, line) {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return lines
}

func (p *plan) showHolders(ctx context.Context, out io.Writer) error {
	cards := p.inQuestion(p.inventory.Cards)
	findings, err := (&holders.Scanner{Indirect: p.inventory.Indirect()}).Scan(gpu.NodesOf(cards))
	if err != nil {
		return err
	}
	facts := holders.Facts{
		Policy: p.policy, Cards: cards, Account: holders.LookUpAccounts(ctx, p.policy),
		AtSeat: func(api.UID) bool { return false }, JobMayHave: func(gpu.Card) bool { return false },
	}
	if p.policy.Mode == policy.ModeBooking {
		facts.Calendar, _ = booking.SystemStore.Load() // the daemon says so if it is damaged
	}
	verdicts := holders.Judge(findings.Holders, facts)
	if verdicts == nil {
		fmt.Fprintln(out, "\nNo process has a GPU open now.")
		return nil
	}
	fmt.Fprintln(out, "\nThese processes have a GPU open now. Enabling gpu-sessiond does not end them.")
	slices.SortStableFunc(verdicts, func(a, b holders.Verdict) int {
		return strings.Compare(p.outlook(a), p.outlook(b)) // those that will be reported come first
	})
	for _, v := range verdicts[:min(len(verdicts), shownHolders)] {
		fmt.Fprintf(out, "  GPU %d: %s: %s\n", v.GPU, v.Phrase(), p.outlook(v))
	}
	if more := len(verdicts) - shownHolders; more > 0 {
		fmt.Fprintf(out, "  and %d more\n", more)
	}
	if slices.ContainsFunc(verdicts, holders.Verdict.Condemned) {
		return errors.New(`nothing was changed, because the policy would end some of these processes. Until they ` +
			`have finished, set strays.action = "report" and booking.overrun = "never" in ` + policy.File)
	}
	return nil
}

func (p *plan) outlook(v holders.Verdict) string {
	switch {
	case !p.policy.Enforce || !v.Standing.Unclaimed():
		return fmt.Sprintf("nothing changes (%s)", v.Standing)
	case v.Standing == api.Container:
		return "keeps running, and will be reported"
	}
	return "keeps running, and will be reported; its user's next program needs a job or a booking"
}
