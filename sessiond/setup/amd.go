package setup

import (
	"context"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

const amdKey = "gpus.amd"

// planAMD sets gpus.amd as --amd says. Without the flag it does so only on a machine that is not enabled yet, so that
// an upgrade closes no GPU. It also finds the GPUs, since that key says which to look for.
func (p *plan) planAMD(ctx context.Context) error {
	managed, undecided := p.policy.GPUs.AMD, !p.text.Sets(amdKey)
	wanted := p.AMD
	if wanted == nil && undecided && !managed && !p.Image && p.first && !startsAtBoot(ctx) &&
		len(gpu.Vendors{api.AMD}.Find().Cards) > 0 {
		wanted = new(true)
		p.note("AMD GPUs were found, and users will need a job or a booking for them too. " +
			"To leave them open to everyone: sudo sessiond enable --amd=false")
	}
	// The default is written too, since it tells doctor that the admin has chosen.
	if wanted != nil && (undecided || *wanted != managed) {
		text, err := policy.Set(p.text, amdKey, *wanted)
		if err != nil {
			return err
		}
		p.text, p.policyFile.after, p.policy.GPUs.AMD = text, string(text), *wanted
	}
	// Ansible, or an admin, may have written the key already. The daemon has recorded what is in force.
	if inForce, err := api.ReadFallback(api.FallbackFile); err == nil {
		managed = inForce.AMD
	}
	p.closesAMD, p.inventory = p.policy.GPUs.AMD && !managed, p.policy.GPUs.Vendors().Find()
	return nil
}

// inQuestion leaves out the cards that were closed before, if this run closes only AMD's.
func (p *plan) inQuestion(cards []gpu.Card) []gpu.Card {
	if p.closesAMD && !p.first {
		return gpu.MadeBy(api.AMD, cards)
	}
	return cards
}
