package slurm

import (
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

func TestOnlyCgroupsThatRootMakesAreAJobs(t *testing.T) {
	for _, c := range []struct {
		place process.Place
		id    api.JobID
		inJob bool
	}{
		{process.Place{Unit: "/system.slice/slurmstepd.scope/job_12/step_0/user/task_0"}, 12, true},
		{process.Place{Unit: "/system.slice/gpu01_slurmstepd.scope/s5K1KKYAYG5D00/step_extern/user"}, 0, true},
		{process.Place{Unit: "/system.slice/slurmd.service"}, 0, true},
		{process.Place{
			Unit: "/user.slice/user-1000.slice/session-3.scope", Freezer: "/slurm_gpu01/uid_1000/job_7/step_extern",
		}, 7, true},
		{process.Place{
			Unit: "/user.slice/user-1000.slice/user@1000.service/system.slice/slurmstepd.scope/job_12",
		}, 0, false},
		{process.Place{Unit: "/user.slice/user-1000.slice/user@1000.service/slurm/uid_1000/job_7"}, 0, false},
	} {
		if id, inJob := jobOfPlace(c.place); id != c.id || inJob != c.inJob {
			t.Errorf("%+v: got %d, %v", c.place, id, inJob)
		}
	}
}
