package e2e

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestServiceHasItsAssignedGPUAndNoOther(t *testing.T) {
	inLab(t)
	writeFile(t, "/etc/systemd/system/ollama.service", "[Service]\nType=oneshot\nExecStart=/usr/local/bin/try-open\n"+
		"StandardOutput=truncate:/run/opened\n[Install]\nWantedBy=multi-user.target\n")
	root(t).run("systemctl daemon-reload; systemctl enable ollama")
	assignment := strings.Replace(example(t, "docs/containers.md", "Services", "toml"), "3b:00.0", "00:10.0", 1)
	takeBookings(t, assignment)
	const restart = "systemctl restart ollama; cat /run/opened"
	wantOpened(t, root(t).run(restart), gpuNodes(0))

	alice := login(t, "alice")
	wantEqual(t, "state", status(t).GPUs[0].State, api.GPUAssigned)
	wantText(t, alice.run("sessiond status | grep ^0"), "ollama.service")
	alice.fails(1, "sessiond book --gpu-ids 0", "GPU 0 is assigned to ollama.service")
	alice.fails(1, "sessiond book --gpus 4", "only 1 to 3 are possible")
	alice.run("sessiond book --exclusive")
	alice.opens(gpuNodes(1, 2, 3))

	if err := machine(t).Reboot(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantOpened(t, root(t).run("cat /run/opened"), gpuNodes(0))

	changePolicy(t, "mode = 'booking'\n[services]\nollama.service = ['GPU-5ab5717e-0000-4000-8000-000000000003']")
	wantOpened(t, root(t).run(restart), gpuNodes(3))
	wantText(t, strings.Join(status(t).Warnings, "\n"), "booking 1 already had GPU 3")
	login(t, "alice").fails(1, "sessiond extend --by 1h", "GPU 3 is now assigned to ollama.service")
	changePolicy(t, "mode = 'booking'")
	wantOpened(t, root(t).run(restart), allNodes)
}

func TestDoctorFindsLoginsWithoutPAM(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	writeFile(t, "/etc/systemd/system/tailscaled.service",
		"[Service]\nExecStart=setpriv --reuid=alice --regid=alice --init-groups sleep 1h\n")
	root(t).run("systemctl daemon-reload; systemctl start tailscaled")
	const doctor = "sessiond doctor | tr -s ' \n' ' '"
	line := strings.TrimPrefix(example(t, "docs/containers.md", "Logins without PAM", "toml"), "[login]\n")
	wantText(t, root(t).run(doctor), "alice's process "+mainPID(t, "tailscaled")+" runs in tailscaled.service",
		"can open GPUs 0,1,2,3", strings.TrimSpace(line))

	changePolicy(t, "mode = 'booking'\n[login]\n"+line)
	wantText(t, root(t).run(doctor), "pass outside-slice")
	const inService = "sh -c 'echo $$ >/sys/fs/cgroup/system.slice/tailscaled.service/cgroup.procs; " +
		"exec setpriv --reuid=alice --regid=alice --init-groups %s'"
	if !machine(t).CgroupV1 {
		wantOpened(t, root(t).run(inService, "try-open"), noNodes)
		wantOpened(t, root(t).run(inService, "sessiond run --gpu-ids 1 -- try-open"), gpuNodes(1))
	}
}

func TestContainersAndComputingServicesAreKnownAsHolders(t *testing.T) {
	inGuest(t)
	takeBookings(t, quickStrays)
	alice, bob := login(t, "alice"), login(t, "bob")
	holdAsService(t, "monitor", "", "hold /dev/nvidia-uvm "+node(1))
	holdAsService(t, "model", "", "sh -c 'exec hold -m "+node(0)+" 7</dev/nvidia-uvm'")
	bob.await("sessiond status | grep '^0 .*used by model.service'")
	wantEqual(t, "a monitor's GPU", status(t).GPUs[1].State, api.GPUFree)
	wantEqual(t, "the GPU that is given first", alice.book("").GPUs.String(), "1")

	// This is where the front has Docker put alice's container, whose processes are root's.
	id := strings.Repeat("c", 64)
	pid := root(t).run("systemd-run --quiet --scope --slice user-$(id -u alice).slice --unit docker-%s hold -b %s",
		id, node(1))
	awaitHolder(t, pid, func(h api.Holder) bool { return h.Standing == api.Owner && h.User == "alice" })
	wantText(t, alice.run("sessiond release | tr -s ' \n' ' '"), "alice's process "+pid+" (hold) in container "+id[:12])
	bob.run("sessiond book --gpu-ids 1")
	awaitEnded(t, pid)
	bob.comesToOpen(gpuNodes(1))
}
