package slurm

import (
	"fmt"
	"maps"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// recordFile lets the record outlive the daemon, and lets doctor read it.
const recordFile = "/run/sessiond/gres.json"

// knownGPUs says of each GPU, by its device number, whether a slurmd knows it. Of one that is left out, it cannot tell.
type knownGPUs map[string]bool

// gresRecord is what the files said when slurmd read them, which is lost once they are edited. It stands in for
// a job's device filter where there is no job, and on cgroup v1, which does not show its denials.
type gresRecord struct {
	Slurmd string               `json:"slurmd"`
	Known  knownGPUs            `json:"known"`
	Jobs   map[string]knownGPUs `json:"jobs"` // what was known when each started, perhaps to an earlier slurmd
}

func (r gresRecord) equal(other gresRecord) bool {
	return r.Slurmd == other.Slurmd && maps.Equal(r.Known, other.Known) &&
		maps.EqualFunc(r.Jobs, other.Jobs, maps.Equal)
}

// recordKey has the time, since a requeued job keeps its number.
func (j Job) recordKey() string { return fmt.Sprintf("%d@%d", j.ID, j.Started.UnixNano()) }

func (t *Tracker) updateRecord(n *Node, inventory gpu.Inventory) gresRecord {
	if t.record == nil {
		saved, _ := api.ReadDocument[gresRecord](recordFile) // without it, less can be told
		t.record = &saved
	}
	next := t.record.advance(n, inventory)
	if !t.ReadOnly && !next.equal(*t.record) {
		_ = durable.WriteDocument(recordFile, next, 0o644) // it stays in memory, and a lost record opens nothing
	}
	*t.record = next
	return next
}

// inventoryLag is ample time for the daemon to see a layout that was made just before slurmd started.
const inventoryLag = 30 * time.Second

// forgetNewInstances marks the MIG instances that were made after slurmd started. It looks for them only then.
func (r gresRecord) forgetNewInstances(known knownGPUs, inventory gpu.Inventory) {
	for _, card := range inventory.Cards {
		if key := card.Device.String(); card.IsMIG() && known[key] && !r.Known[key] {
			known[key] = false
		}
	}
}

func (r gresRecord) advance(n *Node, inventory gpu.Inventory) gresRecord {
	next := gresRecord{Slurmd: n.slurmd.identity(), Jobs: map[string]knownGPUs{}}
	switch {
	case n.asLoaded():
		next.Known = n.gresConf.known(n, inventory)
		if r.Slurmd == next.Slurmd && len(r.Known) > 0 && time.Since(n.slurmd.loaded("")) > inventoryLag {
			r.forgetNewInstances(next.Known, inventory)
		}
	case r.Slurmd != next.Slurmd || n.slurmd.pid == 0:
	case n.confErr != nil || n.gresErr != nil:
		next.Known = r.Known
	default: // "scontrol reconfigure" may have had the same process read them again
		now := n.gresConf.known(n, inventory)
		next.Known = maps.Clone(r.Known)
		maps.DeleteFunc(next.Known, func(device string, known bool) bool { return known && !now[device] })
	}
	jobs, err := n.sockets()
	if err != nil {
		next.Jobs = r.Jobs
	}
	for _, job := range jobs {
		key := job.recordKey()
		if known, seen := r.Jobs[key]; seen {
			next.Jobs[key] = known
		} else if len(next.Known) > 0 && n.Started(job) {
			next.Jobs[key] = next.Known
		}
	}
	return next
}
