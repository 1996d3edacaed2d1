package booking

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/models"
)

const maxModel = 200 // characters of Needs.Model

// DistinctModels returns the models that can be booked, in the order of their first GPUs.
func (g Ground) DistinctModels() (distinct []api.Model) {
	for _, gpu := range g.GPUs {
		if !slices.Contains(distinct, g.Models[gpu]) {
			distinct = append(distinct, g.Models[gpu])
		}
	}
	return distinct
}

// matching returns the GPUs that meet the needs.
func (g Ground) matching(needs api.Needs) []GPU {
	matching := models.Matching(g.DistinctModels(), needs)
	unfit := func(gpu GPU) bool { return !slices.Contains(matching, g.Models[gpu]) }
	return slices.DeleteFunc(slices.Clone(g.GPUs), unfit)
}

// pools returns the sets of GPUs that would do. A request gets all of its GPUs from one set, since no program computes
// on two vendors' GPUs, or on a MIG instance beside a card. CUDA also uses only one MIG instance in a process, so a
// request for several gets them only if nothing else could ever do.
func (w Want) pools(g Ground) [][]GPU {
	if w.Named != nil {
		return [][]GPU{w.Named}
	}
	matching := g.matching(w.Needs)
	if w.Count == 1 && len(matching) > 0 {
		return [][]GPU{matching}
	}
	pools := groupBy(matching, func(gpu GPU) api.Model {
		return api.Model{Vendor: g.Models[gpu].Vendor, MIG: g.Models[gpu].MIG}
	})
	pools = slices.DeleteFunc(pools, func(pool []GPU) bool { return len(pool) < w.Count })
	isMIG := func(pool []GPU) bool { return g.Models[pool[0]].MIG }
	if others := slices.DeleteFunc(slices.Clone(pools), isMIG); len(others) > 0 {
		return others
	}
	return pools
}

// groupBy keeps the order.
func groupBy[T any](items []T, model func(T) api.Model) (groups [][]T) {
	for _, item := range items {
		if i := slices.IndexFunc(groups, func(group []T) bool { return model(group[0]) == model(item) }); i >= 0 {
			groups[i] = append(groups[i], item)
		} else {
			groups = append(groups, []T{item})
		}
	}
	return groups
}

// checkPossible says why the machine could not meet a request even if nothing were booked.
func (w Want) checkPossible(g Ground) error {
	var problem string
	switch matching := len(g.matching(w.Needs)); {
	case len(g.GPUs) == 0:
		return errors.New("this machine has no GPU that can be booked. If it should have one, " +
			`ask the administrator to run "sudo sessiond doctor"`)
	case utf8.RuneCountInString(string(w.Model)) > maxModel:
		return fmt.Errorf("the model's name is longer than %d characters; give a shorter one, such as a100", maxModel)
	case w.Memory < 0:
		return errors.New("the amount of memory is negative; give one such as 40G")
	case w.Count < 1 || w.Count > len(g.GPUs) && w.Needs == api.Needs{}:
		problem = fmt.Sprintf("you asked for %d GPUs, but only 1 to %d are possible here", w.Count, len(g.GPUs))
	case len(w.pools(g)) > 0:
		return nil
	case matching == 0:
		problem = "there is no GPU" + w.Clause()
	case matching < w.Count:
		problem = fmt.Sprintf("you asked for %d GPUs%s, but this machine has only %d", w.Count, w.Clause(), matching)
	default:
		problem = fmt.Sprintf("%d GPUs%s would be a mix of two vendors, or of MIG instances and whole cards, and one "+
			"program cannot use such a mix. Ask for fewer, or choose them with --gpu-ids", w.Count, w.Clause())
	}
	var advice string
	if w.Memory > 0 && slices.ContainsFunc(g.DistinctModels(), func(m api.Model) bool { return m.Memory == 0 }) {
		advice = "\n--memory skips a GPU whose memory is unknown. Choose such a GPU with --model or --gpu-ids."
	}
	return fmt.Errorf("%s. You can book these:\n%s%s", problem, g.listModels(), advice)
}

func (g Ground) listModels() string {
	var lines []string
	for _, gpus := range groupBy(g.GPUs, func(gpu GPU) api.Model { return g.Models[gpu] }) {
		var indexes api.Indexes
		for _, gpu := range gpus {
			indexes = append(indexes, gpu.Index)
		}
		lines = append(lines, fmt.Sprintf("  %s: %s", indexes.Phrase(), g.Models[gpus[0]]))
	}
	return strings.Join(lines, "\n")
}

// offer is a GPU that has room for a request.
type offer struct {
	gpu   GPU
	model api.Model
	cost  cost
}

// cost ranks GPUs, and sets of them. The earlier of its parts weigh more, and less is better.
type cost [6]int

const (
	costCutoff    = iota // an open-ended run would lose the GPU
	costNow              // the nuisance, for a request that starts now
	costInstance         // it is not a whole card
	costMixed            // the set has several models
	costLater            // the nuisance, for a later start, by when today's processes may be gone
	costOversized        // its memory, if the request says how much is enough
)

func (c cost) compare(other cost) int { return slices.Compare(c[:], other[:]) }

// offer adds what the model costs to what the GPU's present use does.
func (w Want) offer(gpu GPU, model api.Model, c cost) offer {
	if model.Profile != "" {
		c[costInstance] = 1
	}
	if w.Memory > 0 {
		c[costOversized] = int(model.Memory)
	}
	return offer{gpu, model, c}
}

// selection is the GPUs for one request. It has none if there were too few.
type selection struct {
	gpus []GPU
	cost cost
}

func (s selection) beats(other selection) bool {
	return s.gpus != nil && (other.gpus == nil || s.cost.compare(other.cost) < 0)
}

// cheapest selects so many of the offers. It reorders them.
func cheapest(offers []offer, count int) selection {
	slices.SortStableFunc(offers, func(x, y offer) int { return x.cost.compare(y.cost) })
	best := firstOf(offers, count)
	if best.cost[costMixed] > 0 {
		for _, alike := range groupBy(offers, func(o offer) api.Model { return o.model }) {
			if s := firstOf(alike, count); s.beats(best) {
				best = s
			}
		}
	}
	return best
}

func firstOf(offers []offer, count int) (s selection) {
	if len(offers) < count {
		return s
	}
	for _, o := range offers[:count] {
		s.gpus = append(s.gpus, o.gpu)
		for part, amount := range o.cost {
			s.cost[part] += amount
		}
		if o.model != offers[0].model {
			s.cost[costMixed] = 1
		}
	}
	slices.SortFunc(s.gpus, func(x, y GPU) int { return x.Index - y.Index })
	return s
}

// worse reports whether a booking would lose by getting other GPUs in place of those that it was told of.
func (g Ground) worse(other, told []GPU) bool {
	costOf := func(gpus []GPU) cost {
		var offers []offer
		for _, gpu := range gpus {
			offers = append(offers, Want{}.offer(gpu, g.Models[gpu], cost{}))
		}
		return firstOf(offers, len(offers)).cost
	}
	return costOf(other).compare(costOf(told)) > 0
}
