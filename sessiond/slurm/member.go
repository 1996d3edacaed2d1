package slurm

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

var (
	// Each is anchored where only root can make a cgroup. Without proctrack/cgroup, tasks stay in slurmd's own unit.
	slurmCgroup = regexp.MustCompile(`^(?:/[^/]+\.slice)*/` +
		`(?:[^/]*slurmstepd\.scope|slurmd(?:@[^/]*)?\.service)(?:/|$)|` +
		`^/slurm[^/]*/uid_\d+/job_\d`)
	jobCgroup  = regexp.MustCompile(`/job_(\d+)(?:/|$)`)
	stepdTitle = regexp.MustCompile(`^slurmstepd: \[(\d+)\.`)
)

// JobOf reports whether a process belongs to a job, under any of Slurm's ways of tracking them.
// It may not be able to tell which, and then returns 0.
func JobOf(pid int, place process.Place) (id api.JobID, inJob bool) {
	id, inJob = jobOfPlace(place)
	if id == 0 && inJob {
		id = jobOfStepds(place.Unit)
	}
	if id != 0 {
		return id, true
	}
	for _, ancestor := range process.Ancestors(pid) {
		if !strings.HasPrefix(process.Program(ancestor), "slurmstepd") { // Debian's is slurmstepd-wlm
			continue
		}
		if uid, _, err := process.UIDs(ancestor); err == nil && uid == 0 { // anyone can run a file of that name
			return jobInTitle(ancestor), true
		}
	}
	return 0, inJob
}

// jobOfStepds asks the stepds of the job that a cgroup is in. From 26.05 its name is a SLUID, not the job's number.
func jobOfStepds(cgroup string) api.JobID {
	job, _, inStep := strings.Cut(cgroup, "/step_")
	if !inStep {
		return 0
	}
	steps, _ := os.ReadDir(filepath.Join(process.CgroupRoot, job)) // the job may have ended
	for _, step := range steps {
		pids, _ := os.ReadFile(filepath.Join(process.CgroupRoot, job, step.Name(), "slurm/cgroup.procs"))
		for text := range strings.FieldsSeq(string(pids)) {
			pid, _ := strconv.Atoi(text)
			if id := jobInTitle(pid); id != 0 {
				return id
			}
		}
	}
	return 0
}

// jobInTitle returns the job that a stepd shows as its command line, or 0.
func jobInTitle(stepdPID int) api.JobID {
	title, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", stepdPID))
	return numberIn(stepdTitle, string(title))
}

// InJobCgroup reports whether a process is in a cgroup of Slurm's.
// Unlike JobOf, it is false once sudo or su has moved the process.
func InJobCgroup(place process.Place) bool {
	_, inJob := jobOfPlace(place)
	return inJob
}

func jobOfPlace(place process.Place) (id api.JobID, inJob bool) {
	for _, path := range []string{place.Unit, place.Devices, place.Freezer} {
		if slurmCgroup.MatchString(path) {
			id, inJob = cmp.Or(id, numberIn(jobCgroup, path)), true
		}
	}
	return id, inJob
}

func numberIn(pattern *regexp.Regexp, text string) (id api.JobID) {
	if parts := pattern.FindStringSubmatch(text); parts != nil {
		id, _ = api.ParseJobID(parts[1]) // too large is unknown
	}
	return id
}
