package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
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
	if err := errors.Join(n.confErr, n.gresErr); err != nil {
		return err
	}
	gres := n.gresConf
	if gres.byNode == nil { // a node that Conf.Nodes has listed
		var err error
		if gres, err = n.Conf.GRES(); err != nil {
			return err
		}
	}
	return gres.Check(n, inventory)
}

// GRES is gres.conf.
type GRES struct {
	path   string
	files  []stamp
	types  Setting
	byNode map[string][]record // "" has the lines for all
}

// GRES reads the gres.conf that is beside slurm.conf.
func (c Conf) GRES() (GRES, error) {
	conf, err := c.Beside("gres.conf")
	g := GRES{conf.Path, conf.files, c.Get("grestypes"), map[string][]record{}}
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
	gpus       []gresGPU
	files      []string
	detects    bool
	detectsMIG bool
	detectsAMD bool       // in place of NVIDIA's
	detectsAny bool       // whichever vendor's library it finds first
	detectsNot bool       // AutoDetect=off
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
			gres.gpus = append(gres.gpus, gresGPU{r.values["type"], r.files})
			continue
		}
		for _, file := range r.files {
			gres.gpus = append(gres.gpus, gresGPU{r.values["type"], []string{file}})
		}
	}
	for _, r := range lines { // an mps line without a file is spread over every GPU
		inGres := func(f string) bool { return slices.Contains(gres.files, f) }
		if strings.EqualFold(r.values["name"], "mps") && (r.files == nil || slices.ContainsFunc(r.files, inGres)) {
			gres.mps = r.Source
		}
	}
	gres.detects, gres.detectsNot = listsAny(detect, "nvml", "nvidia", "rsmi", "full"), listsAny(detect, "off")
	gres.detectsMIG = listsAny(detect, "nvml", "full")
	gres.detectsAMD, gres.detectsAny = listsAny(detect, "rsmi"), listsAny(detect, "full")
	return gres
}

// SharedWithMPS returns the line, if any, that puts MPS on one of a node's GPUs.
func (g GRES) SharedWithMPS(n *Node) (api.Source, bool) {
	at := g.of(n.Name).mps
	return at, at.Line != 0
}

// Check goes by the files alone where the inventory is empty.
func (g GRES) Check(n *Node, inventory gpu.Inventory) error {
	if len(inventory.Cards) == 0 {
		return g.checkFiles(n)
	}
	for _, card := range inventory.Select(true) {
		if err := g.checkCard(n, card, inventory); err != nil {
			return err
		}
	}
	return nil
}

// known is what a slurmd that reads these files knows.
func (g GRES) known(n *Node, inventory gpu.Inventory) knownGPUs {
	known := knownGPUs{}
	for _, card := range inventory.Cards {
		if err := g.checkCard(n, card, inventory); !errors.Is(err, ErrCannotTell) {
			known[card.Device.String()] = err == nil
		}
	}
	return known
}

func (g GRES) checkTypes() error {
	if g.types.Lists("gpu") {
		return nil
	}
	return &GRESError{
		g.types.Source, "slurm.conf lacks GresTypes=gpu, so every job can open every GPU", "add gpu to GresTypes",
	}
}

func (g GRES) checkFiles(n *Node) error {
	gres, count := g.of(n.Name), n.GPUs()
	// Where the cards are not known, a line for all nodes says nothing of one that is given none.
	if count == 0 && !slices.ContainsFunc(g.byNode[n.Name], func(r record) bool { return r.Source == gres.Source }) {
		return nil
	}
	switch err, listed := g.checkTypes(), len(gres.gpus); {
	case err != nil:
		return err
	case n.gres.File != "" && count < listed:
		return n.tooFew(listed)
	case count > listed && !gres.detects:
		return &GRESError{
			gres.Source,
			fmt.Sprintf("gres.conf has files for only %d of node %s's %d GPUs, so every job can open the rest",
				listed, n.Name, count),
			fmt.Sprintf("list them all, as in \"NodeName=%s Name=gpu File=/dev/nvidia[0-%d]\", or set AutoDetect=nvml "+
				"(for AMD, rsmi)", n.Name, count-1),
		}
	}
	return nil
}

// tooFew is for a Gres= below what the node has: slurmd forgets the GPUs beyond its count.
func (n *Node) tooFew(has int) *GRESError {
	giver := "slurm.conf"
	if n.slurmd.dynamic {
		giver = dynamicSource
	}
	items := slices.DeleteFunc(strings.Split(gresSockets.ReplaceAllString(n.gres.Value, ""), ","),
		func(item string) bool { return item == "" || gpuCounts(item) != nil })
	return &GRESError{
		n.gres.Source,
		fmt.Sprintf("%s gives node %s only %d of its %d GPUs, so every job can open the rest",
			giver, n.Name, n.GPUs(), has),
		fmt.Sprintf("set Gres=%.200s for it", strings.Join(slices.Insert(items, 0, fmt.Sprint("gpu:", has)), ",")),
	}
}

// checkCard makes sure that slurmd knows a card, whichever of its candidates the node is.
func (g GRES) checkCard(n *Node, card gpu.Card, inventory gpu.Inventory) error {
	if err := g.checkTypes(); err != nil {
		return err
	}
	candidates := n.candidates()
	var flaws []error
	for _, candidate := range candidates {
		if err := g.checkCardOf(candidate, card, inventory); err != nil {
			flaws = append(flaws, err)
		}
	}
	switch {
	case len(candidates) > 0 && len(flaws) == 0:
		return nil
	case len(candidates) > 0 && len(flaws) == len(candidates):
		return flaws[0]
	}
	return fmt.Errorf("%w: until it has a job, slurmd does not show which node of slurm.conf it is", ErrCannotTell)
}

func (g GRES) checkCardOf(n *Node, card gpu.Card, inventory gpu.Inventory) error {
	gres, wanted := g.of(n.Name), gpuCounts(n.gres.Value)
	if n.slurmd.dynamic && wanted == nil && gres.files == nil && !gres.detectsNot {
		return fmt.Errorf(`%w: only some versions find a dynamic node's GPUs by themselves; `+
			`give slurmd --conf Gres=gpu:COUNT`, ErrCannotTell)
	}
	detected := gres.detect(inventory)
	detectable := slices.ContainsFunc(detected, func(d gpu.Card) bool { return d.Device == card.Device })
	has := max(len(gres.gpus), len(detected))
	if n.gres.File == "" { // the node is in no file, so that gres.conf is all there is to go by
		wanted = []gpuCount{{count: cmp.Or(len(gres.gpus), has)}}
	}
	switch {
	case merge(wanted, gres.gpus, detected).has(card):
		return nil
	case !namesCard(gres.files, card) && (!detectable || gres.files != nil && n.GPUs() >= len(gres.gpus)):
		files := "File=" + card.Path()
		if card.IsMIG() {
			files = "MultipleFiles=" + strings.Join(card.Paths(), ",")
		}
		return &GRESError{
			gres.Source, fmt.Sprintf("gres.conf does not list %s, so every job can open it", describe(card)),
			fmt.Sprintf("add \"NodeName=%s Name=gpu %s\" and count it in Gres=; %s", n.Name, files, orUnmanage(card)),
		}
	case n.GPUs() < has && !slices.ContainsFunc(wanted, gpuCount.isTyped):
		return n.tooFew(has)
	}
	return &GRESError{
		n.gres.Source,
		fmt.Sprintf("Gres=%.80s of node %s leaves out %s (%s), so every job can open it",
			n.gres.Value, n.Name, describe(card), card.Model),
		"count it in Gres= under its own type; " + orUnmanage(card),
	}
}

// describe names a GPU as Slurm's files do.
func describe(card gpu.Card) string {
	if card.IsMIG() {
		return fmt.Sprintf("MIG instance %s of %s",
			strings.TrimSpace(card.Part.Profile+" "+card.Part.Name), card.Paths()[0])
	}
	return card.Path()
}

func orUnmanage(card gpu.Card) string {
	name := card.Bus
	if card.IsMIG() {
		name = cmp.Or(card.UUID, name)
	}
	return fmt.Sprintf("or, if Slurm is not to have it, put %q in gpus.unmanaged", name)
}
