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
	if p.first && p.policy.Enforce {
		fmt.Fprintf(out, "%s (new)\n  closes the GPUs on every user's slice but root's\n", api.FloorFile)
	}
	fmt.Fprintf(out, "%s\n  is started at each boot\n", unit)
	if p.wantsFront() {
		fmt.Fprintf(out, "%s\n  stands on %s from now on\n", front.SocketUnit, front.PublicSocket)
	}
	var err error
	if p.first && !p.Image {
		err = p.showHolders(ctx, out)
	}
	for _, note := range p.notes {
		fmt.Fprintln(out, "\nnote:", note)
	}
	return err
}

func (c change) show(out io.Writer) {
	before, after := strings.Split(c.before, "\n"), strings.Split(c.after, "\n")
	switch {
	case c.existed:
		fmt.Fprintln(out, c.path)
	case c.copyOf != "":
		fmt.Fprintf(out, "%s (new, a copy of %s)\n", c.path, c.copyOf)
	default:
		fmt.Fprintln(out, c.path, "(new, with the defaults as comments)")
		before = strings.Split(etc.Policy, "\n")
	}
	for _, side := range []struct {
		sign        string
		lines, from []string
	}{{"-", before, after}, {"+", after, before}} {
		for _, line := range side.lines {
			if !slices.Contains(side.from, line) && strings.TrimSpace(line) != "" &&
				!strings.HasPrefix(strings.TrimSpace(line), "#") {
				line, _, _ = strings.Cut(line, replacedMark)
				fmt.Fprintln(out, " ", side.sign, api.Text(strings.Join(strings.Fields(line), " ")))
			}
		}
	}
}

func (p *plan) showHolders(ctx context.Context, out io.Writer) error {
	findings, err := new(holders.Scanner).Scan(p.inventory.Nodes())
	if err != nil {
		return err
	}
	facts := holders.Facts{
		Policy: p.policy, Cards: p.inventory.Cards, Account: holders.LookUpAccounts(ctx, p.policy),
		AtSeat: func(api.UID) bool { return false }, JobMayHave: func(gpu.Card) bool { return false },
	}
	if p.policy.Mode == policy.ModeBooking {
		facts.Calendar, _ = booking.SystemStore.Load() // the daemon says so if it is damaged
	}
	verdicts := holders.Judge(findings.Holders, facts)
	if verdicts == nil {
		fmt.Fprintln(out, "\nNothing holds a GPU now.")
		return nil
	}
	fmt.Fprintln(out, "\nThese hold a GPU now. None is ended.")
	slices.SortStableFunc(verdicts, func(a, b holders.Verdict) int { return strings.Compare(p.outlook(b), p.outlook(a)) })
	for _, v := range verdicts[:min(len(verdicts), shownHolders)] {
		fmt.Fprintf(out, "  GPU %d: %s: %s\n", v.GPU, v.Phrase(), p.outlook(v))
	}
	if more := len(verdicts) - shownHolders; more > 0 {
		fmt.Fprintf(out, "  and %d more\n", more)
	}
	if slices.ContainsFunc(verdicts, holders.Verdict.Condemned) {
		return errors.New(`nothing was changed, since the policy would then end some of these; set strays.action = "report" and booking.overrun = "never" until they are done`)
	}
	return nil
}

func (p *plan) outlook(v holders.Verdict) string {
	switch {
	case !p.policy.Enforce || !v.Standing.Unclaimed():
		return fmt.Sprintf("nothing changes (%s)", v.Standing)
	case v.Standing == api.Container:
		return "works on, and is reported"
	}
	return "works on, and is reported as a stray; its user's next program needs a job or a booking"
}
