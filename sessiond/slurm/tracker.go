package slurm

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// Tracker follows the Slurm that runs on this machine: its slurmd, the files that slurmd was told to read, and the
// directories where stepds listen. It parses a file only when that has changed. The zero value is ready to use.
type Tracker struct {
	ReadOnly bool // for all but the daemon, which keeps the record of what slurmd knew

	mu       sync.Mutex
	settings [2]string // the path and name that node was loaded with
	node     *Node
	scanned  time.Time
	settled  bool // node.spoolDirs has the running slurmd's own, so the processes need not be read each time
	record   *gresRecord
	spools   spoolCache
}

// rescanInterval bounds how long a second slurmd goes unnoticed.
const rescanInterval = time.Minute

// Node returns this machine's node as it is running. The path and name are the policy's, and may be empty.
// While Slurm runs, a slurm.conf that cannot be found or read is no error, since jobs are found without it.
func (t *Tracker) Node(path, name string, inventory gpu.Inventory) (*Node, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.settings != [2]string{path, name} {
		t.settings, t.node, t.settled = [2]string{path, name}, nil, false
	}
	hostname, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	if !t.settled || time.Since(t.scanned) > rescanInterval || !t.node.slurmd.alive() {
		err = t.scan(path, name, hostname)
	} else {
		t.load(t.node.slurmd, path, name, hostname)
	}
	if err != nil {
		return nil, err
	}
	if n := t.node; n.confErr != nil && n.Conf.Path == path && path != "" { // the admin's own mistake
		return nil, n.confErr
	}
	node := *t.node
	node.spools = &t.spools
	node.record = t.updateRecord(&node, inventory)
	return &node, nil
}

func (t *Tracker) scan(path, name, hostname string) error {
	running := findProcesses()
	short, _, _ := strings.Cut(hostname, ".")
	own, others := running.choose(name, short)
	if own.pid == 0 {
		own = readUnit(os.DirFS("/"))
	}
	t.scanned = time.Now()
	t.load(own, path, name, hostname)
	n := t.node
	n.others = others
	found, _ := n.sockets() // Find reports that
	n.addSpoolDirs(running.spoolDirs(found)...)
	n.learnName()
	if own.pid == 0 && len(running.stepds) == 0 {
		return n.confErr
	}
	return nil
}

// load makes t.node that of a slurmd, and reads its files unless they are as they were.
func (t *Tracker) load(d slurmd, path, name, hostname string) {
	path = d.findConf(path)
	old := t.node
	same := old != nil && old.slurmd == d
	if same && old.confErr == nil && old.Conf.Path == path && !slices.ContainsFunc(old.files(), stamp.changed) {
		return
	}
	t.node = d.node(path, name, hostname)
	if t.settled = same && t.settled; same {
		t.node.others = old.others
		t.node.addSpoolDirs(old.spoolDirs...)
	}
	t.settled = t.settled || t.node.asLoaded() && !t.node.unnamed
}

// learnName takes the name of an unnamed node from a job of its slurmd.
func (n *Node) learnName() {
	if !n.unnamed || n.named {
		return
	}
	jobs, _ := n.sockets() // Find reports that
	for _, job := range jobs {
		if job.Started.After(n.slurmd.loaded("")) {
			n.Name = job.node
		}
	}
}

// asLoaded reports whether the node's files are those that its running slurmd read.
func (n *Node) asLoaded() bool {
	loaded := n.slurmd.loaded(n.Conf.Path)
	return n.slurmd.pid != 0 && n.confErr == nil && n.gresErr == nil &&
		!slices.ContainsFunc(n.files(), func(file stamp) bool { return file.changedAt().After(loaded) })
}

func (n *Node) files() []stamp { return slices.Concat(n.Conf.files, n.gresConf.files) }

// addSpoolDirs makes a new list, since copies of the node share the old one.
func (n *Node) addSpoolDirs(dirs ...string) {
	n.spoolDirs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(n.spoolDirs, dirs))))
}
