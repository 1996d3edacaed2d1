package slurm

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// A node's name can hold underscores and dots.
var stepSocket = regexp.MustCompile(`^(.+)_(\d+)\.(\d+)(?:\.\d+)?$`)

const externStepID = "4294967292"

// sockets returns each job with the socket of its extern step, or else with that of its newest step.
func (n *Node) sockets() (jobs Jobs, err error) {
	for _, dir := range n.spoolDirs {
		steps, dirErr := n.spools.steps(dir, time.Now())
		if len(n.spoolDirs) == 1 && n.slurmd.pid == 0 || !errors.Is(dirErr, fs.ErrNotExist) { // else it was a guess
			err = errors.Join(err, dirErr)
		}
		jobs = append(jobs, steps...)
	}
	jobs = slices.DeleteFunc(jobs, func(job Job) bool {
		return n.named && job.node != n.Name || slices.Contains(n.others, job.node)
	})
	slices.SortFunc(jobs, compareSteps)
	return slices.CompactFunc(jobs, func(a, b Job) bool { return a.ID == b.ID }), err
}

func compareSteps(a, b Job) int {
	if a.ID != b.ID || a.extern == b.extern {
		return cmp.Or(cmp.Compare(a.ID, b.ID), b.Started.Compare(a.Started))
	}
	if a.extern {
		return -1
	}
	return 1
}

// spoolCache spares each login a stat call for every step on the node. A nil one remembers nothing.
type spoolCache struct {
	mu   sync.Mutex
	dirs map[string]spoolListing
}

type spoolListing struct {
	stamp stamp
	steps Jobs
}

// stampGrain is the coarsest unit of a file system's times. Two changes within it can leave a directory the same stamp.
const stampGrain = 2 * time.Second

// steps is readSpool, unless the directory is as it was. The caller must not change the result.
func (c *spoolCache) steps(dir string, now time.Time) (Jobs, error) {
	if c == nil {
		return readSpool(dir)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	stamp := stampOf(dir)
	if listing := c.dirs[dir]; listing.stamp == stamp {
		return listing.steps, nil
	}
	steps, err := readSpool(dir)
	if err == nil && now.Sub(stamp.changedAt()) > stampGrain {
		if c.dirs == nil {
			c.dirs = map[string]spoolListing{}
		}
		c.dirs[dir] = spoolListing{stamp, steps}
	}
	return steps, err
}

// readSpool returns a Job for each step that has a socket in dir.
func readSpool(dir string) (steps Jobs, _ error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		parts := stepSocket.FindStringSubmatch(entry.Name())
		if parts == nil {
			continue
		}
		id, idErr := api.ParseJobID(parts[2])
		if info, infoErr := entry.Info(); idErr == nil && infoErr == nil {
			steps = append(steps, Job{
				Job:    api.Job{ID: id, Started: info.ModTime()},
				socket: filepath.Join(dir, entry.Name()), node: parts[1], extern: parts[3] == externStepID,
			})
		}
	}
	slices.SortFunc(steps, compareSteps)
	return steps, err
}
