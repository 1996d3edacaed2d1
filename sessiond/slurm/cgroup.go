package slurm

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

const (
	unified    = "" // the name of cgroup v2's one hierarchy, among v1's controllers
	externStep = "/step_extern"
)

// jobCgroups is a job's own cgroup in each hierarchy that matters here. It is empty if Slurm uses none.
type jobCgroups map[string]string

// Paths vary: the job's part is job_N, or from 26.05 a SLUID. On v1 the stepd stays
// above its step in the freezer, so as not to freeze itself.
var jobPart = regexp.MustCompile(`^(.+)/step_extern(?:/|$)|^(.*/job_\d+)$`)

// cgroupsOfJob goes by where the job's stepd is.
func cgroupsOfJob(stepdPID int) (jobCgroups, error) {
	paths, err := cgroupsOf(stepdPID)
	job := jobCgroups{}
	for hierarchy, path := range paths {
		if parts := jobPart.FindStringSubmatch(path); parts != nil {
			job[hierarchy] = parts[1] + parts[2]
		}
	}
	return job, err
}

func cgroupsOf(pid int) (map[string]string, error) {
	place, err := process.PlaceOf(pid)
	if process.CgroupV1() {
		return map[string]string{"devices": place.Devices, "freezer": place.Freezer}, err
	}
	return map[string]string{unified: place.Unit}, err
}

// holds reports whether a process is in the job's extern step.
func (j jobCgroups) holds(pid int) bool {
	paths, err := cgroupsOf(pid)
	for hierarchy, job := range j {
		if !strings.HasPrefix(paths[hierarchy]+"/", job+externStep+"/") {
			return false
		}
	}
	return err == nil
}

// frozen reports whether the job is suspended, which its stepd does not tell.
func (j jobCgroups) frozen() bool {
	if job, ok := j[unified]; ok {
		state, _ := os.ReadFile(filepath.Join(process.CgroupRoot, job, externStep, "user/cgroup.freeze"))
		return string(state) == "1\n"
	}
	state, _ := os.ReadFile(filepath.Join(process.CgroupRoot, "freezer", j["freezer"], externStep, "freezer.state"))
	return strings.HasPrefix(string(state), "FR") // FREEZING or FROZEN
}

// checkFiltered asks the kernel whether Slurm's device filter is on the job. The configuration
// cannot say: it may have changed since the job started, and a filter can fail to load.
func (j jobCgroups) checkFiltered() error {
	if _, ok := j["devices"]; ok { // v1 does not show its denials, but Slurm makes this cgroup only to filter
		return nil
	}
	job, ok := j[unified]
	if !ok {
		return errUnfiltered
	}
	programs, err := devicePrograms(job)
	if err != nil {
		return fmt.Errorf("its device filter cannot be checked: %w", err)
	}
	if len(programs) == 0 {
		return errUnfiltered
	}
	return nil
}
