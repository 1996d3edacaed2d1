package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// CheckGRES says why Slurm would leave one of the managed cards open to jobs that were not given it.
// Its filter allows by default, and denies only the files that it knows.
func (n *Node) CheckGRES(inventory gpu.Inventory) error {
	managed := inventory.Select(true)
	if len(managed) == 0 {
		return nil
	}
	if !listsAny(n.conf.value("grestypes"), "gpu") {
		return errors.New("slurm.conf lacks GresTypes=gpu, so every job can open every GPU")
	}
	gres, err := n.readGRES()
	if err != nil {
		return err
	}
	known := gres.gpus
	if len(gres.files) == 0 && gres.detects {
		known = len(inventory.Cards)
	} else {
		for _, card := range managed {
			if !gres.lists(card) {
				return fmt.Errorf("gres.conf does not list %s, so every job can open it", card.Path())
			}
		}
	}
	// slurmd forgets the files beyond the node's count.
	if count := gpuCount(n.line["gres"]); n.line != nil && count < known {
		return fmt.Errorf("slurm.conf gives node %s only %d of its %d GPUs, so every job can open the rest", n.name, count, known)
	}
	return nil
}

// nodeGRES is what gres.conf says of this node's GPUs.
type nodeGRES struct {
	gpus    int
	files   []string
	detects bool
}

func (g nodeGRES) lists(card gpu.Card) bool {
	return slices.ContainsFunc(g.files, func(file string) bool {
		device, _ := gpu.DeviceAt(file)
		return file == card.Path() || device == card.Device
	})
}

func (n *Node) readGRES() (gres nodeGRES, err error) {
	path := filepath.Join(filepath.Dir(n.confPath), "gres.conf")
	conf, err := readConf(path, strings.ToLower(n.conf.value("clustername")))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return gres, err
	}
	var global, local string
	for _, r := range conf {
		nodes, nodesErr := expand(r.values["nodename"])
		files, filesErr := expand(cmp.Or(r.values["file"], r.values["files"], r.values["multiplefiles"]))
		if err := errors.Join(nodesErr, filesErr); err != nil {
			return gres, fmt.Errorf("%s: %w", path, err)
		}
		switch {
		case len(nodes) == 0:
			global = cmp.Or(r.values["autodetect"], global)
		case slices.Contains(nodes, n.name):
			local = cmp.Or(r.values["autodetect"], local)
		default:
			continue
		}
		if strings.EqualFold(r.values["name"], "gpu") {
			gres.files = append(gres.files, files...)
			if r.values["multiplefiles"] != "" {
				gres.gpus++
			} else {
				gres.gpus += len(files)
			}
		}
	}
	gres.detects = listsAny(cmp.Or(local, global), "nvml", "nvidia", "full")
	return gres, nil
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
