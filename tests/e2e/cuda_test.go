package e2e

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// sees checks which GPUs nvidia-smi and CUDA list, by UUID, and that CUDA makes a context only if there is one.
func (s shell) sees(uuids string) {
	s.t.Helper()
	wantEqual(s.t, "nvidia-smi", s.run("nvidia-smi --query-gpu=uuid --format=csv,noheader | grep ^GPU-; true"), uuids)
	wantEqual(s.t, "CUDA", s.run("gpucheck cuda"), uuids)
	_, err := s.Run("gpucheck hold </dev/null")
	wantEqual(s.t, "CUDA made a context", err == nil, uuids != "")
}

// "make gpu-test" runs this on a real driver, with any number of GPUs. Otherwise it runs on the guest's stand-ins,
// which tests the test.
func TestMainJobByCUDA(t *testing.T) {
	if platform.HostDriver {
		inBareLab(t)
		installTool(t, "gpucheck")
	} else {
		inBareGuest(t)
		installTool(t, "gpucheck")
		installStandInCUDA(t)
	}
	alice, bob := login(t, "alice"), login(t, "bob")
	all := alice.run("gpucheck cuda")
	first, _, _ := strings.Cut(all, "\n")
	if !strings.HasPrefix(first, "GPU-") {
		t.Fatalf("before the product is installed, CUDA sees %q", all)
	}
	install(t, "--displays=close")

	t.Run("with no job", func(t *testing.T) {
		login(t, "alice").sees("")
		login(t, "root").sees(all)
	})
	t.Run("in a job", func(t *testing.T) {
		id := sbatch(t, "alice", "--gres=gpu:1 --wrap 'gpucheck cuda >/var/tmp/of-the-job; exec sleep 1h'")
		jobs := root(t).await("grep ^GPU- /var/tmp/of-the-job")
		wantEqual(t, "GPUs that the job itself sees", strings.Count(jobs, "GPU-"), 1)
		joined := login(t, "alice")
		wantEqual(t, "the login's job", joined.run("echo $SLURM_JOB_ID"), id)
		joined.sees(jobs)
		login(t, "bob").sees("")
	})

	takeBookings(t, quickStrays)
	alice.book("--gpu-ids 0")
	alice.sees(first)
	bob.sees("")

	training := alice.start(false, "echo $$; exec gpucheck hold")
	training.prints(first)
	pid := strings.Fields(training.Printed())[0]
	awaitHolder(t, pid, func(h api.Holder) bool { return h.User == "alice" })
	alice.run("sessiond release")
	alice.sees("")
	wantEqual(t, "bob's booking while alice holds the GPU", bob.book("--gpu-ids 0").State, api.Pending)
	awaitEnded(t, pid)
	bob.await("gpucheck cuda | grep .")
	bob.sees(first)
}
