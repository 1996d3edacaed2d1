package front

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/container"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/probe"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

const placeTimeout = 30 * time.Second

// placer decides about each new container.
type placer struct{ docker *dockerd }

func (p placer) place(ctx context.Context, pid int, request *creation) (warning string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, placeTimeout)
	defer cancel()
	rules := readRules()
	if rules.fallback.Audit {
		return "", nil
	}
	c, err := observe(pid)
	if err != nil {
		return "", fmt.Errorf("the container was not created, because it is not known which user asked for it: %w", err)
	}
	origin, placed := c.origin(rules.policy, func(uid api.UID) bool {
		exempt, _ := rules.fallback.Exempt.Exemption(ctx, uid) // "could not tell" exempts nobody
		return exempt
	})
	if !placed {
		return "", nil
	}
	driverErr := p.docker.checkDriver(ctx)
	switch slice := origin.Slice(); {
	case origin.Kind == container.Exempt:
		if request.parent == "" && driverErr == nil {
			request.parent = slice
		}
		return "", nil
	case driverErr != nil:
		return "", driverErr
	case request.parent != "" && request.parent != slice:
		return "", fmt.Errorf("you cannot choose a cgroup parent on this machine, because your containers must "+
			"be in %s to get your GPUs. Leave out --cgroup-parent, or cgroup_parent in a compose file", slice)
	}
	request.parent = origin.Slice()
	if origin.Kind == container.Login && !request.mentionsGPUs() {
		return "", nil
	}
	return rules.giveGPUs(ctx, c, origin, request)
}

// rules are the policy file, and what the daemon last had in force.
type rules struct {
	policy   policy.Policy
	fallback api.Fallback
}

func readRules() (r rules) {
	r.fallback, _ = api.ReadFallback(api.FallbackFile) // without one, only root is exempt
	var err error
	if r.policy, err = policy.Load(policy.File); err != nil {
		r.policy = policy.Closed(r.fallback)
		r.policy.Login.ConfineUnits = gate.ConfinedUnits()
	}
	return r
}

// giveGPUs holds a request to its caller's GPUs, and opens them on the slice of a run or a job.
func (r rules) giveGPUs(ctx context.Context, c caller, origin container.Origin, request *creation) (string, error) {
	inventory := r.findGPUs()
	own, err := r.ownGPUs(ctx, c, origin, inventory)
	if err != nil {
		return "", fmt.Errorf("cannot find out which GPUs you have (%w). Try again", err)
	}
	warning, err := share{all: inventory.Cards, own: own, advice: r.advice(origin)}.hold(request)
	cgroup := c.lifetime(origin)
	if err != nil || cgroup == "" {
		return warning, err
	}
	if origin.Kind == container.Job {
		origin.GPUs = "gpus"
		for _, card := range own {
			origin.GPUs += fmt.Sprintf(".%d", card.Index)
		}
		request.parent = origin.Slice()
	}
	if err := r.grant(ctx, origin, inventory, own, cgroup); err != nil {
		return "", fmt.Errorf("cannot give your GPUs to the container (%w). Try again", err)
	}
	return warning, nil
}

// findGPUs takes a card to be managed if the daemon has made a probe node for it.
func (r rules) findGPUs() gpu.Inventory {
	inventory := policy.GPUs{AMD: r.fallback.AMD}.Find()
	for i, card := range inventory.Cards {
		_, err := os.Stat(filepath.Join(api.ProbeDir, card.Device.String()))
		inventory.Cards[i].Managed = !errors.Is(err, os.ErrNotExist)
	}
	return inventory
}

// ownGPUs puts those that are open to all last.
func (r rules) ownGPUs(
	ctx context.Context, c caller, origin container.Origin, inventory gpu.Inventory,
) ([]gpu.Card, error) {
	cards := slices.Concat(inventory.Select(true), inventory.Select(false))
	if origin.Kind == container.Login { // the caller itself may be outside the slice
		booked := r.fallback.Granted(origin.UID, time.Now())
		return slices.DeleteFunc(cards, func(card gpu.Card) bool {
			return card.Managed && !slices.Contains(booked, card.Device)
		}), nil
	}
	open, err := probe.Cgroup(ctx, inventory, c.place.DevicesDir())
	return slices.DeleteFunc(cards, func(card gpu.Card) bool { return !slices.Contains(open, card.Index) }), err
}

func (r rules) grant(
	ctx context.Context, origin container.Origin, inventory gpu.Inventory, own []gpu.Card, cgroup string,
) error {
	manager, err := gate.ConnectSystemd(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	// The container toolkit would load it, but no rule can name a driver before it has a major.
	if _, loaded := inventory.Shared[gpu.UVM]; !loaded && len(gpu.MadeBy(api.NVIDIA, own)) > 0 {
		_ = gate.RunJob(ctx, func(done chan<- string) (int, error) { // the GPUs open without it
			return manager.StartUnitContext(ctx, gpu.LoadUVMUnit, "replace", done)
		})
		inventory.Shared = gpu.Find().Shared
	}
	return origin.Grant(ctx, gate.New(manager), gate.Granting(inventory, own, r.policy.GPUs.AllowControl), cgroup)
}

func (r rules) advice(origin container.Origin) string {
	switch {
	case origin.Kind == container.Run:
		return "To get more GPUs: sessiond run --gpus COUNT -- docker run ..."
	case policy.Mode(r.fallback.Mode) == policy.ModeSlurm:
		return "To get a GPU: srun --gres=gpu:1 docker run ..."
	}
	return "To get a GPU: sessiond book"
}
