package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// job is a running batch job.
type job struct {
	id    string
	nodes []string // that its own script opened
}

// jobScript reports what it can open, and stays.
const jobScript = `try-open >/var/tmp/job-$SLURM_JOB_ID.new; ` +
	`mv /var/tmp/job-$SLURM_JOB_ID.new /var/tmp/job-$SLURM_JOB_ID; exec sleep 1h`

// sbatch submits a job that is cancelled when the test ends, and does not wait for it.
func sbatch(t *testing.T, user, flags string) string {
	t.Helper()
	id := root(t).run(`cd /; setpriv --reuid=%s --regid=%[1]s --init-groups `+
		`sbatch --parsable -o /dev/null --wrap '%s' %s`, user, jobScript, flags)
	afterSubtest(t, func() { cancel(t, id) })
	return id
}

func submit(t *testing.T, user, flags string) job {
	t.Helper()
	return awaitJob(t, sbatch(t, user, flags))
}

func awaitJob(t *testing.T, id string) job {
	t.Helper()
	opened, err := parseOpened(root(t).await("cat /var/tmp/job-%s && rm /var/tmp/job-%[1]s", id))
	if err != nil {
		t.Fatal(err)
	}
	return job{id, opened}
}

func cancel(t *testing.T, id string) {
	t.Helper()
	root(t).run("scancel %s", id)
	root(t).await(`test -z "$(squeue -h -j %s 2>/dev/null)"`, id)
}

// gpus are the job's indexes, as nvidia-smi would give them.
func (j job) gpus() (indexes api.Indexes) {
	for _, node := range j.nodes {
		var minor int
		if _, err := fmt.Sscanf(node, "/dev/nvidia%d", &minor); err == nil {
			indexes = append(indexes, indexOfMinor[minor])
		}
	}
	slices.Sort(indexes)
	return indexes
}

func (j job) stepdPID(t *testing.T) string {
	t.Helper()
	return root(t).run(`pgrep -f '^slurmstepd: \[%s\.extern\]'`, j.id)
}

// externStep is the cgroup of the job's stepd. From Slurm 26.05 its name does not have the job's number.
func (j job) externStep(t *testing.T) string {
	t.Helper()
	return root(t).run(`grep -om1 '/[^/]*/step_extern' /proc/%s/cgroup`, strings.Fields(j.stepdPID(t))[0])
}

// isIn checks that the login is in a job's extern step, with exactly the job's GPUs.
func (s shell) isIn(j job) {
	s.t.Helper()
	wantInJob(s.t, s.run(whereAmI), j)
}

const whereAmI = devicesCgroup + `; echo "job=$SLURM_JOB_ID."; try-open`

func wantInJob(t *testing.T, whereAmIOutput string, j job) {
	t.Helper()
	if !strings.Contains(whereAmIOutput, "/job_"+j.id+"/step_extern") &&
		!strings.Contains(whereAmIOutput, j.externStep(t)) {
		t.Fatalf("not in job %s:\n%s", j.id, whereAmIOutput)
	}
	wantText(t, whereAmIOutput, "job="+j.id+".")
	wantOpened(t, whereAmIOutput, j.nodes)
}

// isConfined checks that the login is under its user's slice, in no job and with no GPU.
func (s shell) isConfined() {
	s.t.Helper()
	out := s.run(whereAmI)
	wantText(s.t, out, ":/user.slice/user-", "job=.")
	wantOpened(s.t, out, noNodes)
}

// reconfigureSlurm runs a command in /etc/slurm and restarts Slurm, and undoes both when the test ends.
func reconfigureSlurm(t *testing.T, edits ...string) {
	t.Helper()
	afterSubtest(t, func() { restartSlurm(t) })
	keep(t, "/etc/slurm")
	root(t).run("cd /etc/slurm && %s", strings.Join(edits, " && "))
	restartSlurm(t)
}

func restartSlurm(t *testing.T) {
	t.Helper()
	root(t).run("systemctl reset-failed slurmctld slurmd; systemctl restart slurmctld slurmd")
	root(t).await("%s && scontrol show slurmd", lab.ResumeNode)
}
