package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// sees checks which GPUs nvidia-smi and CUDA list, by UUID, and that CUDA makes a context only if there is one.
func (s shell) sees(uuids string) {
	s.t.Helper()
	wantEqual(s.t, "nvidia-smi", s.run("gpucheck smi"), uuids)
	wantEqual(s.t, "CUDA", s.run("gpucheck cuda"), uuids)
	_, err := s.Run("gpucheck hold </dev/null")
	wantEqual(s.t, "CUDA made a context", err == nil, uuids != "")
}

// configureGRES gives Slurm the machine's GPUs, under the types "card" and "mig". It returns a UUID of each type.
func configureGRES(t *testing.T) map[string]string {
	t.Helper()
	var conf strings.Builder
	uuids, counts := map[string]string{}, map[string]int{}
	for line := range strings.Lines(root(t).run("gpucheck list") + "\n") {
		uuid, files, _ := strings.Cut(line, " ")
		kind, key := "card", "File"
		if strings.HasPrefix(uuid, "MIG-") {
			kind, key = "mig", "MultipleFiles"
		}
		fmt.Fprintf(&conf, "Name=gpu Type=%s %s=%s", kind, key, files)
		uuids[kind], counts[kind] = uuid, counts[kind]+1
	}
	var gres []string
	for kind, count := range counts {
		gres = append(gres, fmt.Sprintf("gpu:%s:%d", kind, count))
	}
	writeFile(t, "/etc/slurm/gres.conf", conf.String())
	reconfigureSlurm(t, fmt.Sprintf("sed -i 's/Gres=gpu.*/Gres=%s/' slurm.conf", strings.Join(gres, ",")))
	return uuids
}

// "make gpu-test" runs this on a real driver, on a whole card and on a MIG instance, or on whichever it finds.
// Otherwise it runs on the guest's stand-ins, which tests the test.
func TestMainJobByCUDA(t *testing.T) {
	if platform.HostDriver {
		inBareLab(t)
		installTool(t, "gpucheck")
	} else {
		inBareGuest(t)
		installTool(t, "gpucheck")
		installStandInCUDA(t)
		makeInstances(t)
	}
	alice, bob := login(t, "alice"), login(t, "bob")
	all := alice.run("gpucheck cuda")
	if all == "" {
		t.Fatal("before the product is installed, CUDA sees no GPU")
	}
	uuids := configureGRES(t)
	kinds := slices.Sorted(maps.Keys(uuids))
	install(t, "--displays=close")

	t.Run("with no job", func(t *testing.T) {
		login(t, "alice").sees("")
		wantEqual(t, "CUDA for root", login(t, "root").run("gpucheck cuda"), all)
	})
	for _, kind := range kinds {
		t.Run("in a job on a "+kind, func(t *testing.T) {
			file := "/var/tmp/of-the-job-" + kind
			id := sbatch(t, "alice",
				fmt.Sprintf("--gres=gpu:%s:1 --wrap 'gpucheck cuda >%s; exec sleep 1h'", kind, file))
			jobs := root(t).await("grep . %s", file)
			wantEqual(t, "GPUs that the job itself sees", len(strings.Fields(jobs)), 1)
			joined := login(t, "alice")
			wantEqual(t, "the login's job", joined.run("echo $SLURM_JOB_ID"), id)
			joined.sees(jobs)
			login(t, "bob").sees("")
		})
	}

	takeBookings(t, quickStrays)
	for _, kind := range kinds {
		handOver(t, alice, bob, uuids[kind])
	}
}

func handOver(t *testing.T, alice, bob shell, uuid string) {
	t.Helper()
	alice.book("--gpu-ids " + uuid)
	alice.sees(uuid)
	bob.sees("")

	training := alice.start(false, "echo $$; exec gpucheck hold")
	training.prints(uuid)
	pid := strings.Fields(training.Printed())[0]
	awaitHolder(t, pid, func(h api.Holder) bool { return h.User == "alice" })
	alice.run("sessiond release")
	alice.sees("")
	wantEqual(t, "bob's booking while alice holds the GPU", bob.book("--gpu-ids "+uuid).State, api.Pending)
	awaitEnded(t, pid)
	bob.await("gpucheck cuda | grep .")
	bob.sees(uuid)
	bob.run("sessiond release")
}
