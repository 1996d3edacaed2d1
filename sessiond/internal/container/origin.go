// Package container ties a Docker container to whoever created it. The name of the container's slice is the whole
// record: Docker keeps it through restarts and reboots, and the kernel tells it for each process.
package container

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// Kind is where a container was created from.
type Kind int

// The kinds of origin.
const (
	Login  Kind = iota // the container is in its user's own slice
	Run                // in a slice under that, with the GPUs of one "sessiond run"
	Job                // outside the user's slice, which under Slurm has no GPU
	Exempt             // in a slice that has no rule, so that it needs no daemon after a reboot
)

// Origin is who created a container, and from where.
type Origin struct {
	Kind Kind
	UID  api.UID
	Run  api.BookingID
	Job  api.JobID
	GPUs string // tells apart the steps of one job that have different GPUs, as "gpus.0.2"
}

// To systemd each dash in a slice's name is a level of the tree.
const (
	runSlice    = "user-%d-run%d.slice"
	jobPrefix   = "sessiond-job-"
	exemptSlice = "sessiond-exempt-%d.slice"
)

var (
	jobSlice    = regexp.MustCompile(`^` + jobPrefix + `(\d+)_(\d+)_([\w.]*)\.slice$`)
	dockerScope = regexp.MustCompile(`^docker-([0-9a-f]{64})\.scope$`)
)

// Slice is the cgroup parent of the origin's containers.
func (o Origin) Slice() string {
	switch o.Kind {
	case Run:
		return fmt.Sprintf(runSlice, o.UID, o.Run)
	case Job:
		return fmt.Sprintf("%s%d_%d_%s.slice", jobPrefix, o.UID, o.Job, o.GPUs)
	case Exempt:
		return fmt.Sprintf(exemptSlice, o.UID)
	default:
		return process.SliceOf(o.UID)
	}
}

// parse undoes Slice.
func parse(slice string) (Origin, bool) {
	login, run, job, exempt := Origin{Kind: Login}, Origin{Kind: Run}, Origin{Kind: Job}, Origin{Kind: Exempt}
	// Whatever does not scan fails the comparison below.
	login.UID, _ = process.SliceOwner(slice)
	_, _ = fmt.Sscanf(slice, runSlice, &run.UID, &run.Run)
	_, _ = fmt.Sscanf(slice, exemptSlice, &exempt.UID)
	if parts := jobSlice.FindStringSubmatch(slice); parts != nil {
		_, _ = fmt.Sscan(parts[1]+" "+parts[2], &job.UID, &job.Job)
		job.GPUs = parts[3]
	}
	origins := []Origin{login, run, job, exempt}
	if i := slices.IndexFunc(origins, func(o Origin) bool { return o.Slice() == slice }); i >= 0 {
		return origins[i], true
	}
	return Origin{}, false
}

// At returns the origin of the container that a process is in, if it has one. Only root can make a scope there.
func At(place process.Place) (Origin, bool) {
	units := place.Units()
	if len(units) < 2 || !dockerScope.MatchString(place.Leaf()) {
		return Origin{}, false
	}
	return parse(units[len(units)-2])
}

// ID names the container that a process is in, with or without an origin, or is "". A rootless one does not count.
func ID(place process.Place) string {
	if parts := dockerScope.FindStringSubmatch(place.Leaf()); parts != nil {
		return parts[1]
	}
	return place.Container()
}

// Ownerless reports whether a process is in a container of which it is not known whose it is.
func Ownerless(place process.Place) bool {
	_, owned := At(place)
	return !owned && place.Container() != ""
}

// CountOwnerless counts the running containers that Docker has put where it puts them by itself.
func CountOwnerless() int {
	scopes, _ := filepath.Glob(process.UnitTree() + "/system.slice/docker-*.scope") // fails only for a bad pattern
	return len(scopes)
}
