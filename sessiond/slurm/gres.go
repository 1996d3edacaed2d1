package slurm

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// GRESError is why Slurm would leave a GPU open to jobs that were not given it.
// Its filter allows by default, and denies only the files that it knows.
type GRESError struct {
	api.Source
	Problem, Fix string
}

func (e *GRESError) Error() string { return e.Problem }

// CheckGRES returns a GRESError unless Slurm knows each of the managed cards.
func (n *Node) CheckGRES(inventory gpu.Inventory) error {
	if len(inventory.Select(true)) == 0 {
		return nil
	}
	gres, err := n.Conf.GRES()
	if err != nil {
		return err
	}
	return gres.Check(n, inventory)
}

// GRES is gres.conf.
type GRES struct {
	path   string
	types  Setting
	byNode map[string][]record // "" has the lines for all
}

// GRES reads the gres.conf that is beside slurm.conf.
func (c Conf) GRES() (GRES, error) {
	conf, err := c.Beside("gres.conf")
	g := GRES{conf.Path, c.Get("grestypes"), map[string][]record{}}
	for _, r := range conf.records {
		for _, node := range r.nodes {
			g.byNode[node] = append(g.byNode[node], r)
		}
		if r.nodes == nil {
			g.byNode[""] = append(g.byNode[""], r)
		}
	}
	return g, err
}

// nodeGRES is what gres.conf says of one node's GPUs.
type nodeGRES struct {
	api.Source // of its last line for GPUs
	gpus       int
	files      []string
	detects    bool
	mps        api.Source // of a line that puts MPS on those files
}

func (g GRES) of(node string) nodeGRES {
	gres, detect := nodeGRES{Source: api.Source{File: g.path}}, ""
	lines := slices.Concat(g.byNode[""], g.byNode[node])
	for _, r := range lines {
		if detect = cmp.Or(r.values["autodetect"], detect); !strings.EqualFold(r.values["name"], "gpu") {
			continue
		}
		gres.Source, gres.files = r.Source, append(gres.files, r.files...)
		if r.values["multiplefiles"] != "" {
			gres.gpus++
		} else {
			gres.gpus += len(r.files)
		}
	}
	for _, r := range lines { // an mps line without a file is spread over every GPU
		if strings.EqualFold(r.values["name"], "mps") && (r.files == nil || slices.ContainsFunc(r.files, func(f string) bool { return slices.Contains(gres.files, f) })) {
			gres.mps = r.Source
		}
	}
	gres.detects = listsAny(detect, "nvml", "nvidia", "full")
	return gres
}

// SharedWithMPS returns the line, if any, that puts MPS on one of a node's GPUs.
func (g GRES) SharedWithMPS(n *Node) (api.Source, bool) {
	at := g.of(n.Name).mps
	return at, at.Line != 0
}

// Check goes by the files alone where the inventory is empty.
func (g GRES) Check(n *Node, inventory gpu.Inventory) error {
	gres, count := g.of(n.Name), n.GPUs()
	// Where the cards are not known, a line for all nodes says nothing of one that is given none.
	if len(inventory.Cards) == 0 && count == 0 && !slices.ContainsFunc(g.byNode[n.Name], func(r record) bool { return r.Source == gres.Source }) {
		return nil
	}
	if !g.types.Lists("gpu") {
		return &GRESError{g.types.Source, "slurm.conf lacks GresTypes=gpu, so every job can open every GPU", "add gpu to GresTypes"}
	}
	known := gres.gpus
	if len(gres.files) == 0 && gres.detects {
		known = cmp.Or(len(inventory.Cards), count)
	} else {
		for _, card := range inventory.Select(true) {
			if !gres.lists(card) {
				return &GRESError{gres.Source, fmt.Sprintf("gres.conf does not list %s, so every job can open it", card.Path()),
					fmt.Sprintf("add \"NodeName=%s Name=gpu File=%s\" and count it in Gres=; or, if Slurm is not to have it, put %q in gpus.unmanaged", n.Name, card.Path(), card.Bus)}
			}
		}
	}
	switch {
	case n.gres.Line != 0 && count < known: // slurmd forgets the files beyond the node's count
		return &GRESError{n.gres.Source, fmt.Sprintf("slurm.conf gives node %s only %d of its %d GPUs, so every job can open the rest", n.Name, count, known),
			fmt.Sprintf("set Gres=gpu:%d for it", known)}
	case len(inventory.Cards) == 0 && count > known && !gres.detects:
		return &GRESError{gres.Source, fmt.Sprintf("gres.conf has files for only %d of node %s's %d GPUs, so every job can open the rest", known, n.Name, count),
			fmt.Sprintf("list them all, as in \"NodeName=%s Name=gpu File=/dev/nvidia[0-%d]\", or set AutoDetect=nvml", n.Name, count-1)}
	}
	return nil
}

func (g nodeGRES) lists(card gpu.Card) bool {
	return slices.ContainsFunc(g.files, func(file string) bool {
		device, _ := gpu.DeviceAt(file)
		return file == card.Path() || device == card.Device
	})
}

var gresSockets = regexp.MustCompile(`\([^)]*\)`)

// gpuCount adds up the GPUs in a value such as "gpu:a100:2,gpu:t4,mps:200".
func gpuCount(gres string) (total int) {
	for item := range strings.SplitSeq(gresSockets.ReplaceAllString(gres, ""), ",") {
		if fields := strings.Split(item, ":"); strings.EqualFold(fields[0], "gpu") {
			count, err := strconv.Atoi(fields[len(fields)-1])
			if err != nil {
				count = 1
			}
			total += count
		}
	}
	return total
}
