package slurm

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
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

// detect lists the GPUs as AutoDetect does, which is in the order of their files. Only NVML finds MIG instances.
func (gres nodeGRES) detect(inventory gpu.Inventory) (detected []gpu.Card) {
	if !gres.detects {
		return nil
	}
	switch detected = gpu.MadeBy(api.NVIDIA, inventory.Cards); {
	case gres.detectsAMD, gres.detectsAny && len(detected) == 0:
		detected = append(gpu.MadeBy(api.AMD, inventory.Cards), inventory.Integrated...)
	case !gres.detectsMIG:
		detected = slices.DeleteFunc(detected, gpu.Card.IsMIG)
		for _, card := range inventory.Split {
			detected = append(detected, gpu.Card{GPU: card})
		}
	}
	slices.SortStableFunc(detected, func(a, b gpu.Card) int {
		return cmp.Compare(cmp.Or(a.Part.CardDevice, a.Device).Minor, cmp.Or(b.Part.CardDevice, b.Device).Minor)
	})
	return detected
}

// hasType reports whether a Type fits a detected GPU. It must be a part of a name such as nvidia_a100_3g.20gb.
func hasType(card gpu.Card, kind string) bool {
	if card.IsMIG() && card.Unidentified() && migProfile.MatchString(kind) {
		return true // slurmd registers no node that has fewer of a type than Gres= counts
	}
	name := strings.ReplaceAll(strings.ToLower(card.Model), " ", "_")
	if name == "unknown" && !migProfile.MatchString(kind) { // as the driver calls a GPU that is newer than itself
		return true
	}
	if card.IsMIG() {
		name += "_" + card.Part.Profile
	}
	return strings.Contains(name, kind)
}

// merged is what slurmd keeps of the GPUs that it is told of.
type merged struct {
	files            []string
	detected, unused []gpu.Card
}

// merge does as slurmd: each item of Gres= takes as many GPUs of its type as it counts, first from gres.conf and then
// from those that were detected. What is left over, slurmd forgets.
func merge(wanted []gpuCount, listed []gresGPU, detected []gpu.Card) merged {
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
			take(&m.unused, func(d gpu.Card) bool { return namesCard(taken.files, d) })
		}
	}
	for _, w := range wanted {
		fits := func(d gpu.Card) bool { return hasType(d, w.kind) }
		if !slices.ContainsFunc(detected, fits) { // ROCm has names of its own, and an integrated GPU has none here
			fits = func(d gpu.Card) bool { return d.Vendor == api.AMD && d.Model != "" }
		}
		for range min(w.count, len(detected)) {
			take(&m.unused, fits)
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
	of := func(d gpu.Card) bool { return d.Device == card.Device }
	return namesCard(m.files, card) || slices.ContainsFunc(m.detected, of) && !slices.ContainsFunc(m.unused, of)
}

// namesCard reports whether files has each node of a card. A MIG instance has three.
func namesCard(files []string, card gpu.Card) bool {
	paths := card.Paths()
	for i, node := range card.MainNodes() {
		if !slices.ContainsFunc(files, func(file string) bool {
			device, _ := gpu.DeviceAt(file)
			return file == paths[i] || device == node
		}) {
			return false
		}
	}
	return true
}
