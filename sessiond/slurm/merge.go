package slurm

import (
	"cmp"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// gpuCount is one item of a node's Gres=.
type gpuCount struct {
	kind  string // Slurm's Type
	count int
}

func (c gpuCount) isTyped() bool { return c.kind != "" }

func (c gpuCount) includes(g gresGPU) bool { return !c.isTyped() || strings.EqualFold(g.kind, c.kind) }

var (
	gresSockets = regexp.MustCompile(`\([^)]*\)`)
	migProfile  = regexp.MustCompile(`\dg\.\d+gb`)
)

// gpuCounts reads the GPUs from a value such as "gpu:a100:2,gpu:t4,mps:200".
func gpuCounts(gres string) (counts []gpuCount) {
	for item := range strings.SplitSeq(strings.ToLower(gresSockets.ReplaceAllString(gres, "")), ",") {
		fields := slices.DeleteFunc(strings.Split(item, ":"), func(field string) bool { return field == "no_consume" })
		if len(fields) == 0 || fields[0] != "gpu" {
			continue
		}
		wanted := gpuCount{count: 1}
		if count, err := strconv.ParseUint(fields[len(fields)-1], 10, 16); err == nil {
			wanted.count, fields = int(count), fields[:len(fields)-1]
		}
		if len(fields) > 1 {
			wanted.kind = fields[1]
		}
		counts = append(counts, wanted)
	}
	return counts
}

// gresGPU is one GPU of gres.conf.
type gresGPU struct {
	kind  string
	files []string
}

// detectedGPU is what AutoDetect counts as one GPU: a whole card, or one of its MIG instances.
type detectedGPU struct {
	card  gpu.Card
	isMIG bool
}

// detect lists the GPUs as AutoDetect does, which is in the order of their files.
func (g GRES) detect(inventory gpu.Inventory) (detected []detectedGPU) {
	for _, card := range inventory.Cards {
		instances, _ := fs.Glob(g.driver, fmt.Sprintf("capabilities/gpu%d/mig/gi*/ci*", card.Device.Minor))
		detected = append(detected, slices.Repeat([]detectedGPU{{card, instances != nil}}, max(1, len(instances)))...)
	}
	slices.SortStableFunc(detected, func(a, b detectedGPU) int {
		return cmp.Compare(a.card.Device.Minor, b.card.Device.Minor)
	})
	return detected
}

// is reports whether a Type fits, which must be a part of the model's name. Only NVML knows an instance's profile.
func (d detectedGPU) is(kind string) bool {
	if migProfile.MatchString(kind) {
		return d.isMIG
	}
	model := strings.ReplaceAll(strings.ToLower(d.card.Model), " ", "_")
	return strings.Contains(model, kind) || model == "unknown" // as the driver calls a GPU that is newer than itself
}

// merged is what slurmd keeps of the GPUs that it is told of.
type merged struct {
	files            []string
	detected, unused []detectedGPU
}

// merge does as slurmd: each item of Gres= takes as many GPUs of its type as it counts, first from gres.conf and then
// from those that were detected. What is left over, slurmd forgets.
func merge(wanted []gpuCount, listed []gresGPU, detected []detectedGPU) merged {
	m := merged{detected: detected, unused: slices.Clone(detected)}
	wanted, listed = slices.Clone(wanted), slices.Clone(listed)
	slices.SortStableFunc(wanted, func(a, b gpuCount) int { return cmp.Compare(len(b.kind), len(a.kind)) })
	for i := range wanted {
		for w := &wanted[i]; w.count > 0; w.count-- {
			taken, found := take(&listed, w.includes)
			if !found {
				break
			}
			m.files = append(m.files, taken.files...)
			take(&m.unused, func(d detectedGPU) bool { return namesCard(taken.files, d.card) })
		}
	}
	for _, w := range wanted {
		for range min(w.count, len(detected)) {
			take(&m.unused, func(d detectedGPU) bool { return d.is(w.kind) })
		}
	}
	return m
}

// take removes the first of a list that fits.
func take[T any](list *[]T, fits func(T) bool) (taken T, found bool) {
	i := slices.IndexFunc(*list, fits)
	if i >= 0 {
		taken = (*list)[i]
		*list = slices.Delete(*list, i, i+1)
	}
	return taken, i >= 0
}

// has reports whether slurmd knows a card: by its file, or by all that was detected of it.
func (m merged) has(card gpu.Card) bool {
	of := func(d detectedGPU) bool { return d.card.Device == card.Device }
	return namesCard(m.files, card) || slices.ContainsFunc(m.detected, of) && !slices.ContainsFunc(m.unused, of)
}

func namesCard(files []string, card gpu.Card) bool {
	return slices.ContainsFunc(files, func(file string) bool {
		device, _ := gpu.DeviceAt(file)
		return file == card.Path() || device == card.Device
	})
}
