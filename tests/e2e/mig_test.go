package e2e

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

//go:embed testdata/nvidia-smi
var standInSMI string

// tryOpenWithCaps also tries the capability nodes, which can be opened only for reading.
const tryOpenWithCaps = `#!/bin/bash
try-open-rw /dev/nvidia[0-9c]* /dev/nvidia-uvm
for node in /dev/nvidia-caps/*; do
	case $(LC_ALL=C; { : <$node; } 2>&1) in
	'' | *'No such device or address') echo $node open ;;
	*'Operation not permitted') echo $node EPERM ;;
	*) echo $node failed ;;
	esac
done
`

func installStandInSMI(t *testing.T) {
	t.Helper()
	writeFile(t, "/usr/local/bin/nvidia-smi", standInSMI)
	root(t).run("chmod +x /usr/local/bin/nvidia-smi")
}

// makeInstances splits card 0 into a 3g.40gb and two 1g.10gb, whose GIs are 1 to 3.
func makeInstances(t *testing.T) {
	t.Helper()
	installStandInSMI(t)
	writeFile(t, "/root/try-open", tryOpenWithCaps)
	root(t).run(`at=$(command -v try-open) && mv $at $at-rw && install /root/try-open $at &&
		nvidia-smi -i 0 -mig 1 && nvidia-smi mig -i 0 -cgi 3g.40gb,1g.10gb,1g.10gb -C`)
}

// splitCard is makeInstances under a running daemon. The instances are GPUs 4 to 6.
func splitCard(t *testing.T) {
	t.Helper()
	makeInstances(t)
	root(t).run("sessiond policy reload")
	awaitGPUs(t, "1 2 3 4:3g.40gb 5:1g.10gb 6:1g.10gb")
}

// awaitGPUs waits until the status has these indexes, each with its profile if it has one.
func awaitGPUs(t *testing.T, want string) {
	t.Helper()
	eventually(t, func() error {
		var got []string
		for _, g := range status(t).GPUs {
			got = append(got, strings.TrimSuffix(fmt.Sprintf("%d:%s", g.Index, g.Part.Profile), ":"))
		}
		if strings.Join(got, " ") != want {
			return fmt.Errorf("the GPUs are %q, want %q", got, want)
		}
		return nil
	})
}

// capsOf returns the nodes of a GI of card 0, and of its CI.
func capsOf(gi int) []string {
	minor := 3 + (2*15+gi)*9
	return []string{
		fmt.Sprint("/dev/nvidia-caps/nvidia-cap", minor), fmt.Sprint("/dev/nvidia-caps/nvidia-cap", minor+1),
	}
}

// instanceNodes are what it takes to use these GIs of card 0.
func instanceNodes(gis ...int) []string {
	paths := gpuNodes(0)
	for _, gi := range gis {
		paths = append(paths, capsOf(gi)...)
	}
	slices.Sort(paths)
	return paths
}

func instanceUUID(gi int) string { return fmt.Sprintf("MIG-5ab5717e-0000-5000-8000-%012d", gi) }

// holdInstance starts a process that keeps an instance open as CUDA does, and returns its pid.
func (s shell) holdInstance(gi int) string {
	s.t.Helper()
	return s.run("hold -b %s 7<%s 8<%s", node(0), capsOf(gi)[0], capsOf(gi)[1])
}

const keepNotices = `notify_command = ['/bin/sh', '-c', 'cat >>"$0"', '/run/notices']` + "\n"

func awaitNotice(t *testing.T, user, phrase string) {
	t.Helper()
	root(t).await(`grep '"user":"%s"' /run/notices | grep -F '%s'`, user, phrase)
}

func TestMIGLoginOpensOnlyItsBookedInstance(t *testing.T) {
	inLab(t)
	splitCard(t)
	takeBookings(t, "")
	alice, bob := login(t, "alice"), login(t, "bob")
	alice.isConfined()

	wantText(t, alice.run("sessiond book --gpu-ids 0:1"), "GPU 5")
	bob.book("--gpu-ids " + instanceUUID(3))
	alice.opens(instanceNodes(2))
	bob.opens(instanceNodes(3))
	login(t, "carol").isConfined()
	again := login(t, "alice")
	wantText(t, again.screen("true"), "has GPU 5")
	again.opens(instanceNodes(2))
	wantEqual(t, "what why says that she can open",
		decode[api.Explanation](t, alice.run("sessiond why --json")).GPUs.String(), "5")
	wantText(t, strings.Join(strings.Fields(alice.run("sessiond status")), " "),
		"Card 0 (Stand-in GPU) is split into: 4 0:0 MIG 3g.40gb", "5 0:1 MIG 1g.10gb 0.5/10G - alice, booking 1")
	wantText(t, alice.run("sessiond metrics"), `gpus{state="claimed"} 2`, `gpus{state="free"} 4`)

	wantText(t, login(t, "carol").run("sessiond run --gpu-ids 4 -- nvidia-smi -L"), instanceUUID(1))
	alice.run("sessiond book --gpu-ids 4")
	wantOpened(t, alice.run("sessiond run --gpu-ids 4 -- try-open"), instanceNodes(1))

	root(t).run("systemctl restart sessiond")
	alice.comesToOpen(instanceNodes(1, 2))
	stopDaemon(t)
	login(t, "bob").opens(instanceNodes(3))
	root(t).run("systemctl start sessiond")
	bob.run("sessiond release")
	bob.opens(noNodes)
	alice.opens(instanceNodes(1, 2))
	wantText(t, bob.run("sessiond history"), "6 (1g.10gb)")
}

func TestMIGInstanceThatIsUnmanagedOpensNoOther(t *testing.T) {
	inLab(t)
	splitCard(t)
	takeBookings(t, fmt.Sprintf("gpus.unmanaged = [%q]", instanceUUID(3)))
	alice := login(t, "alice")
	wantText(t, alice.screen("true"), "unmanaged GPU 6")
	alice.opens(instanceNodes(3))
	alice.book("--gpu-ids 4")
	login(t, "alice").opens(instanceNodes(1, 3))
}

func TestMIGIsChosenByModelAndMemory(t *testing.T) {
	inLab(t)
	splitCard(t)
	takeBookings(t, "")
	alice := login(t, "alice")
	for _, c := range [][2]string{
		{"", "1"}, {"--model 1g.10gb", "5"}, {"--memory 40G", "2"}, {"--memory 80G", "3"}, {"--memory 40G", "4"},
		{"", "6"},
	} {
		wantEqual(t, "book "+c[0], alice.book(c[0]).GPUs.String(), c[1])
	}
	alice.fails(1, "sessiond book --memory 100G", "(80G)", "3g.40gb", "(40G)", "GPUs 5,6", "(10G)")
	alice.fails(1, "sessiond book --model 2g.20gb", "1g.10gb")
}

func TestMIGLayoutChangeNeverPassesABookingOn(t *testing.T) {
	inLab(t)
	splitCard(t)
	takeBookings(t, keepNotices)
	alice, bob := login(t, "alice"), login(t, "bob")
	alice.book("--gpu-ids 5")
	bob.book("--gpu-ids 6")
	const replace = "rm -f /run/notices; nvidia-smi mig -i 0 -dgi -gi 2 && %s nvidia-smi mig -i 0 -cgi %s -C"

	for name, other := range map[string][2]string{"profile": {"", "1g.20gb"}, "UUID": {"SERIAL=1", "1g.10gb"}} {
		t.Log("the same ids and minors, with another " + name)
		root(t).run(replace, other[0], other[1])
		awaitNotice(t, "alice", "1g.10gb instance gi2/ci0 of the card at 0000:00:10.0, which no longer exists")
		awaitGPUs(t, "1 2 3 4:3g.40gb 5:"+other[1]+" 6:1g.10gb")
		alice.opens(noNodes)
		bob.opens(instanceNodes(3))
		wantText(t, strings.Join(status(t).Warnings, "\n"), "alice's booking 1 is for the 1g.10gb instance")

		root(t).run(replace, "", "1g.10gb")
		awaitNotice(t, "alice", "are back as you booked them")
		alice.comesToOpen(instanceNodes(2))
	}

	t.Log("while the daemon is down, and nvidia-smi then fails")
	stopDaemon(t)
	root(t).run(replace+"; touch /run/standin-mig/broken; systemctl start sessiond", "", "1g.20gb")
	alice.opens(noNodes)
	wantText(t, strings.Join(status(t).Warnings, "\n"), "GPU 5 is unavailable: nvidia-smi has not said")
	login(t, "carol").fails(1, "sessiond book --gpu-ids 4", "GPU 4", "nvidia-smi")
	root(t).run("rm /run/standin-mig/broken; sessiond policy reload")
	bob.comesToOpen(instanceNodes(3))
	alice.opens(noNodes)

	t.Log("with no instance left")
	root(t).run("nvidia-smi mig -i 0 -dgi")
	awaitGPUs(t, "0 1 2 3")
	awaitNotice(t, "bob", "no longer exists")
	bob.opens(noNodes)
	root(t).await("sessiond status --json | grep 'in MIG mode, but has no instances'")
	root(t).run("nvidia-smi -i 0 -mig 0; sessiond policy reload")
	wantEqual(t, "the card's state", status(t).GPUs[0].State, api.GPUUnavailable)
	alice.run("sessiond release")
	bob.run("sessiond release; sessiond book --gpu-ids 0")
	bob.opens(gpuNodes(0))

	t.Log("with a card that is split under its booking")
	root(t).run("nvidia-smi -i 0 -mig 1 && nvidia-smi mig -i 0 -cgi 3g.40gb,3g.40gb -C; sessiond policy reload")
	awaitNotice(t, "bob", "has split into instances")
	bob.comesToOpen(instanceNodes(1, 2))
	wantEqual(t, "state of an instance of that card", status(t).GPUs[3].State, api.GPUClaimed)
}

func TestMIGAdoptionGivesTheJobsInstanceAndNoOther(t *testing.T) {
	inLab(t)
	splitCard(t)
	list := func(gis ...int) {
		gres := []string{"Name=gpu Type=whole File=/dev/nvidia[0-1,3]"}
		for _, gi := range gis {
			gres = append(gres, "Name=gpu Type=mig MultipleFiles="+node(0)+","+strings.Join(capsOf(gi), ","))
		}
		writeFile(t, "/etc/slurm/gres.conf", strings.Join(gres, "\n")+"\n")
		reconfigureSlurm(t, fmt.Sprintf("sed -i 's/Gres=gpu.*/Gres=gpu:whole:3,gpu:mig:%d/' slurm.conf", len(gis)))
	}
	list(1, 2, 3)
	wantEqual(t, "doctor", gresFindings(t), "status 0")
	alices, bobs := submit(t, "alice", "--gres=gpu:mig:1"), submit(t, "bob", "--gres=gpu:mig:1")
	alice := login(t, "alice")
	wantText(t, alice.screen("true"), "job "+alices.id+", with GPU 4.")
	alice.isIn(job{alices.id, instanceNodes(1)})
	login(t, "bob").isIn(job{bobs.id, instanceNodes(2)})
	login(t, "carol").isConfined()
	for i, want := range []string{"", "", "", "alice", "bob", ""} {
		var users []string
		for _, claim := range status(t).GPUs[i].Claims {
			users = append(users, claim.User)
		}
		wantEqual(t, fmt.Sprint("users of GPU ", i+1), strings.Join(users, ","), want)
	}
	cancel(t, alices.id)
	cancel(t, bobs.id)

	list(1, 2)
	leaky := submit(t, "alice", "--gres=gpu:mig:1")
	wantEqual(t, "what the job itself opens", fmt.Sprint(leaky.nodes), fmt.Sprint(instanceNodes(1, 3)))
	wantKeptOut(t, leaky, "does not list MIG instance 1g.10gb gi3/ci0")
}

func TestMIGContainerOpensOnlyItsUsersInstance(t *testing.T) {
	inDockerLab(t)
	root(t).run("sessiond enable --docker")
	splitCard(t)
	takeBookings(t, "")
	alice, bob := login(t, "alice"), login(t, "bob")
	const try = "docker exec %s sh -c 'try-open /dev/nvidia[0-9c]* /dev/nvidia-uvm /dev/nvidia-caps/*'"
	alice.book("--gpu-ids 5")
	bob.book("--gpu-ids 6")
	alice.startContainer("", "alices", "")
	bob.startContainer("", "bobs", "")
	wantOpened(t, root(t).run(try, "alices"), instanceNodes(2))
	wantOpened(t, root(t).run(try, "bobs"), instanceNodes(3))
	for _, flag := range []string{"--gpus device=" + instanceUUID(3), "--device " + capsOf(3)[1]} {
		alice.fails(125, "docker run "+flag+" lab true", "GPU 6")
	}
	alice.run("sessiond release")
	wantOpened(t, root(t).run(try, "alices"), noNodes)
}

func TestMIGHandOverLeavesTheOtherInstanceAlone(t *testing.T) {
	inGuest(t)
	splitCard(t)
	takeBookings(t, quickStrays+"strays.action = 'kill'")
	alice, bob, carol := login(t, "alice"), login(t, "bob"), login(t, "carol")
	alice.book("--gpu-ids 5")
	bob.book("--gpu-ids 6")
	alices, bobs := alice.holdInstance(2), bob.holdInstance(3)
	awaitHolder(t, bobs, func(h api.Holder) bool { return h.GPU == 6 && h.Standing == api.Owner })
	wantEqual(t, "an instance beside two in use", carol.book("--gpu-ids 4").State, api.Active)

	alice.run("sessiond release")
	waiting := carol.book("--gpu-ids 5")
	if len(waiting.WaitsFor) != 1 || fmt.Sprint(waiting.WaitsFor[0].PID) != alices {
		t.Errorf("want it to wait for process %s alone: %s", alices, api.Encode(waiting))
	}
	awaitEnded(t, alices)
	carol.comesToOpen(instanceNodes(1, 2))
	alice.opens(noNodes)
	bob.opens(instanceNodes(3))
	wantAlive(t, map[string]string{"on the other instance": bobs})

	t.Log("an instance is not taken for a new one when the kernel drops its caches, as before a benchmark")
	root(t).run("touch /run/standin-mig/broken; for pass in 1 2 3; do echo 2 >/proc/sys/vm/drop_caches; done")
	root(t).run("sessiond policy reload")
	awaitGPUs(t, "1 2 3 4:3g.40gb 5:1g.10gb 6:1g.10gb")
	bob.opens(instanceNodes(3))
}
