package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/etc"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/doctor"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// Displays is the admin's decision about the cards that drive a screen.
type Displays string

// Without a decision, Enable asks or stops.
const (
	Undecided     Displays = ""
	OpenDisplays  Displays = "open"
	CloseDisplays Displays = "close"
)

// Options are the flags of "sessiond enable".
type Options struct {
	DryRun   bool
	Audit    *bool // nil leaves it to the policy
	Docker   *bool // whether Docker's socket has the front; nil leaves that as it is
	AMD      *bool // whether AMD's GPUs are managed; nil leaves it to the policy
	KeepPAM  bool
	Image    bool // the root is not the running system's
	Exempt   []string
	Displays Displays
	Admin    string // who ran sudo, if anyone
	// Ask puts a question with a yes or no answer. It is nil where there is no terminal.
	Ask func(question string) (bool, error)
}

// change is a file's text before and after.
type change struct {
	path          string
	before, after string
	existed       bool
	copyOf        string // the distribution's file that a new stack starts from
}

// plan is all that Enable will do. Making one changes nothing.
type plan struct {
	Options
	root       fs.FS
	first      bool // the GPUs are not closed yet
	closesAMD  bool // AMD's were not managed before
	text       policy.Text
	policy     policy.Policy
	policyFile change
	stacks     []change
	tookOver   *takeover // nil if no job check is replaced
	inventory  gpu.Inventory
	notes      []string

	floorDue   bool
	selinuxDue bool
	bootDue    bool       // the unit is not enabled
	daemon     Action     // start, restart, reload, or "" to leave it alone
	front      Action     // start, stop, or ""
	status     api.Status // the daemon's last answer
}

func stackFile(service string) string { return pamconf.Dir + "/" + service }

func makePlan(ctx context.Context, options Options) (*plan, error) {
	p := &plan{Options: options, root: os.DirFS("/"), first: !gate.FloorIsLaid()}
	if pamconf.InstalledModule(p.root) == "" {
		return nil, errors.New(pamconf.Module + ` is not in PAM's module directory. Install the package, ` +
			`or run "make install" with PAMDIR set to that directory`)
	}
	if err := firstFailure(doctor.Preflight(p.root)); err != nil {
		return nil, err
	}
	steps := []func(context.Context) error{checkSystemd, p.readPolicy, p.planAMD, p.planStacks, p.checkExternSteps,
		p.planExemptions, p.planDisplays, p.planDocker, p.planBoot, p.planDaemon}
	if p.Image {
		p.Admin, steps = "", []func(context.Context) error{p.readPolicy, p.planAMD, p.checkImageMode, p.planStacks,
			p.planExemptions, p.planBoot}
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	p.inventory, _ = p.inventory.Unmanage(p.policy.GPUs.Unmanaged)
	return p, nil
}

// checkSystemd is for what --audit and --keep-pam would not find out, since they make no trial login that could fail.
func checkSystemd(ctx context.Context) error { return firstFailure(doctor.Systemd(ctx)) }

func (p *plan) readPolicy(context.Context) error {
	raw, readErr := os.ReadFile(policy.File)
	p.policyFile = change{path: policy.File, before: string(raw), after: string(raw), existed: readErr == nil}
	text, err := policy.Read(policy.File)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = []byte(etc.Policy), nil
	}
	if err == nil {
		p.text = policy.Text(text)
		p.policy, err = policy.Parse(policy.File, text)
	}
	if err == nil {
		err = p.chooseMode()
	}
	if err == nil && p.Audit != nil {
		err = set(p, "enforce", !*p.Audit)
	}
	return err
}

// set changes the policy, unless it has that value.
func set[V ~string | bool | []string](p *plan, key string, value V) error {
	text, err := policy.Set(p.text, key, value)
	if err != nil {
		return err
	}
	edited, _ := policy.Parse(policy.File, []byte(text)) // Set has checked it
	if !edited.Equal(p.policy) {
		p.text, p.policy, p.policyFile.after = text, edited, string(text)
	}
	return nil
}

func (p *plan) exempt(users ...string) error {
	return set(p, "exempt.users", merged(p.policy.Exempt.Users, users))
}

func merged(list, more []string) []string {
	list = slices.Clone(list)
	for _, name := range more {
		if !slices.Contains(list, name) {
			list = append(list, name)
		}
	}
	return list
}

func (p *plan) planExemptions(ctx context.Context) error {
	for _, name := range p.Exempt {
		if _, err := api.LookUpUser(ctx, name); err != nil {
			return fmt.Errorf("--exempt: %w", err)
		}
	}
	if err := p.exempt(p.Exempt...); err != nil || p.Admin == "" || !p.first {
		return err
	}
	uid, err := api.LookUpUser(ctx, p.Admin)
	if exempt, _ := p.policy.Exempt.Exempts(ctx, uid); err != nil || exempt {
		return err
	}
	if p.Ask == nil {
		p.note("You, %s, will need a job or a booking to use a GPU, even with sudo. "+
			"To keep every GPU open to you: sudo sessiond enable --exempt %[1]s", p.Admin)
		return nil
	}
	yes, err := p.Ask(fmt.Sprintf("You will need a job or a booking to use a GPU, even with sudo, "+
		"unless you are exempt.\nMake your account, %s, exempt?", p.Admin))
	if err != nil || !yes {
		return err
	}
	return p.exempt(p.Admin)
}

func (p *plan) planDisplays(ctx context.Context) error {
	if (!p.first && !p.closesAMD || !p.policy.Enforce) && p.Displays != OpenDisplays {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	inventory, _ := p.inventory.Unmanage(p.policy.GPUs.Unmanaged)
	inventory.Cards = p.inQuestion(inventory.Cards)
	for _, card := range inventory.Displays(ctx, p.root) {
		problem := fmt.Sprintf("GPU %d (%s) drives a display. If it is closed, "+
			"users who log in at that screen get no desktop.", card.Index, card.Model)
		open, err := p.Displays == OpenDisplays, error(nil)
		if p.Displays == Undecided && p.Ask == nil {
			err = errors.New(problem + "\nNothing was changed. Run this again with --displays=open to leave that GPU " +
				"open to everyone, or with --displays=close to close it like the others")
		} else if p.Displays == Undecided {
			open, err = p.Ask(problem + "\nLeave that GPU open to everyone?")
		}
		if err == nil && open {
			err = set(p, "gpus.unmanaged", merged(p.policy.GPUs.Unmanaged, []string{card.Bus}))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
