package e2e

import (
	_ "embed"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

//go:embed testdata/amdgpu.sh
var standInAMD string

// The minors of the stand-ins' render nodes. Each one's card node has 128 less.
const (
	integrated, partition0, partition1, wholeMI300X, radeon = 168, 169, 170, 173, 175

	tryDRM = "try-open /dev/dri/*"
	// card99 is the box's own stand-in, and not AMD's.
	listClosedAMD = tryDRM + " /dev/kfd | grep -v -e card99 -e ' open$' || true"
)

// addAMD runs commands of the stand-in driver.
func addAMD(t *testing.T, commands ...string) {
	t.Helper()
	writeFile(t, "/usr/local/bin/amdgpu", standInAMD)
	root(t).run("chmod +x /usr/local/bin/amdgpu && amdgpu %s", strings.Join(commands, " && amdgpu "))
}

// inAMDLab gives a test an enabled box with only AMD's stand-ins. The Radeon drives a screen, and is left open.
// GPU 0 is the whole MI300X, 1 and 2 are the partitions of the other, and 3 is the Radeon.
func inAMDLab(t *testing.T, layer lab.Layer) {
	t.Helper()
	inBareBox(t, layer)
	addAMD(t, "load", "remove_nvidia")
	install(t, "--displays=open")
}

func renderNode(minor int) string { return fmt.Sprint("/dev/dri/renderD", minor) }

// drmNodes are those of some stand-ins. A partition has no card node.
func drmNodes(minors ...int) (paths []string) {
	for _, minor := range minors {
		if paths = append(paths, renderNode(minor)); minor < partition0 || minor >= wholeMI300X {
			paths = append(paths, fmt.Sprint("/dev/dri/card", minor-128))
		}
	}
	slices.Sort(paths)
	return paths
}

// opensAMD waits until the login opens exactly these stand-ins, and the two that are open to all.
func (s shell) opensAMD(minors ...int) {
	s.t.Helper()
	eventually(s.t, func() error { return checkOpened(s.run(tryDRM), drmNodes(append(minors, integrated, radeon)...)) })
}

// giveSlurm makes device files the node's GPUs.
func giveSlurm(t *testing.T, files ...string) {
	t.Helper()
	reconfigureSlurm(t, "printf 'Name=gpu File=%s\\n' "+strings.Join(files, " ")+" >gres.conf",
		fmt.Sprintf("sed -i 's/Gres=gpu:[0-9]*/Gres=gpu:%d/' slurm.conf", len(files)))
}

// "make gpu-test" runs this on a real driver, with any number of GPUs.
func TestMainJobOnAMD(t *testing.T) {
	inBareBox(t, "")
	compute := "amdgpu compute 100 %d"
	if os.Getenv("LAB_DRIVER") == "amd" {
		addAMD(t, "host", "remove_nvidia")
		compute = "hold -b /dev/kfd /dev/dri/renderD%d"
	} else {
		addAMD(t, "load", "remove_nvidia")
	}
	install(t, "--displays=close")
	gpus := status(t).GPUs
	var all []string
	for _, g := range gpus {
		all = append(all, renderNode(int(g.Device.Minor)))
	}
	if all == nil {
		t.Fatal("no AMD GPU was found")
	}
	first, tryAll := []string{all[0]}, "try-open "+strings.Join(all, " ")
	slices.Sort(all)
	giveSlurm(t, all...)
	alice, bob := login(t, "alice"), login(t, "bob")

	t.Run("a login with no job", func(t *testing.T) {
		wantOpened(t, alice.run("%s", tryAll), noNodes)
		wantOpened(t, login(t, "root").run("%s", tryAll), all)
		wantText(t, root(t).run("sessiond doctor"), fmt.Sprintf("none of the %d managed GPUs", len(all)), "pass  amd:")
	})
	t.Run("adoption", func(t *testing.T) {
		id := sbatch(t, "alice", "--gres=gpu:1 --wrap '"+tryAll+" >/var/tmp/job-$SLURM_JOB_ID; exec sleep 1h'")
		root(t).await("test -s /var/tmp/job-%s", id)
		j := awaitJob(t, id)
		wantEqual(t, "GPUs that the job itself opens", len(j.nodes), 1)
		joined := login(t, "alice")
		wantEqual(t, "the login's job", joined.run("echo $SLURM_JOB_ID"), id)
		wantOpened(t, joined.run("%s", tryAll), j.nodes)
		wantText(t, joined.run("sessiond status"), "alice, job "+id)
		wantOpened(t, login(t, "bob").run("%s", tryAll), noNodes)
	})

	takeBookings(t, quickStrays+"gpus.amd = true")
	alice.book("--gpu-ids 0")
	wantOpened(t, alice.run("%s", tryAll), first)
	wantOpened(t, bob.run("%s", tryAll), noNodes)

	pid := alice.run(compute, gpus[0].Device.Minor)
	awaitHolder(t, pid, func(h api.Holder) bool { return h.User == "alice" && h.GPU == 0 })
	alice.run("sessiond release")
	wantOpened(t, alice.run("%s", tryAll), noNodes)
	wantEqual(t, "bob's booking while alice holds the GPU", bob.book("--gpu-ids 0").State, api.Pending)
	awaitEnded(t, pid)
	eventually(t, func() error { return checkOpened(bob.run("%s", tryAll), first) })
}

func TestAMDPartitionsAreBookedAndHandedOverApart(t *testing.T) {
	inAMDLab(t, "")
	takeBookings(t, quickStrays+"gpus.amd = true\ngpus.unmanaged = ['e3:00.0']\nbooking.overrun = 'never'")
	alice, bob := login(t, "alice"), login(t, "bob")
	alice.opensAMD()
	wantEqual(t, "a plain request", alice.book("").GPUs.String(), "0")
	alice.opensAMD(wholeMI300X)
	alice.run("sessiond release")

	wantEqual(t, "by profile", alice.book("--model dpx").GPUs.String(), "1")
	wantEqual(t, "the next", bob.book("--model dpx").GPUs.String(), "2")
	alice.opensAMD(partition0)
	bob.opensAMD(partition1)
	pid := alice.run("amdgpu compute 2048 %d %d", partition0, partition1)
	awaitHolder(t, pid, func(h api.Holder) bool { return h.GPU == 1 && h.MemoryMiB == 2048 })
	gpus := status(t).GPUs
	wantEqual(t, "the card's load", string(api.Encode(gpus[0].Load)),
		`{"memory_used_mib":300,"memory_total_mib":196608,"load_percent":37}`)
	wantEqual(t, "the partition's", string(api.Encode(gpus[1].Load)),
		`{"memory_used_mib":2048,"memory_total_mib":98304}`)
	wantText(t, alice.run("sessiond why"), "can open GPUs 1,3")

	// Alice's process holds up her own partition, and no other.
	bob.run("sessiond release")
	alice.run("sessiond release")
	admin := login(t, "admin")
	wantEqual(t, "the partition that is held", bob.book("--gpu-ids 1").State, api.Pending)
	wantEqual(t, "the other", admin.book("--gpu-ids 2").State, api.Active)
	bob.opensAMD()
	wantText(t, admin.run("sessiond why | tr -s ' \n' ' '"), "add you to the group render")
	alice.run("kill %s", pid)
	bob.opensAMD(partition0)

	service := holdAsService(t, "llm", "-p RemainAfterExit=yes", fmt.Sprint("amdgpu compute 100 ", wholeMI300X))
	awaitHolder(t, service, func(h api.Holder) bool { return h.Standing == api.Service && h.Computes })

	// KFD still lists that pid, and another process may get its number.
	other := alice.run("hold -b /dev/null")
	root(t).run("mv /sys/class/kfd/kfd/proc/{%s,%s}", pid, other)
	wantEqual(t, "holders", len(status(t).GPUs[1].Holders), 0)

	// Each node now leads to a part of another size, or to the whole card.
	for _, layout := range []string{"QPX 4", "SPX 1"} {
		root(t).run("amdgpu partition %s", layout)
		bob.opensAMD()
	}
	root(t).run("amdgpu partition DPX 2")
	bob.opensAMD(partition0)
}

func TestAMDBesideNVIDIA(t *testing.T) {
	inBareBox(t, "")
	addAMD(t, "load")
	if err := machine(t).Install(t.Context()); err != nil {
		t.Fatal(err)
	}
	root(t).fails(1, "sessiond enable", "GPU 7 (AMD", "drives a display", "--displays=open")
	wantText(t, root(t).run("sessiond enable --displays=open"), "AMD GPUs were found")
	alice := login(t, "alice")
	alice.opens(noNodes)
	alice.opensAMD()

	t.Run("Slurm knows only NVIDIA's", func(t *testing.T) {
		submit(t, "alice", "--gres=gpu:1")
		login(t, "alice").opensAMD()
		root(t).fails(1, "sessiond doctor | tr -s ' \n' ' '; exit $PIPESTATUS", "does not list /dev/dri/renderD173")
	})
	t.Run("the task prolog", func(t *testing.T) {
		giveSlurm(t, renderNode(wholeMI300X), "/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia2", "/dev/nvidia3",
			renderNode(partition0), renderNode(partition1), renderNode(radeon))
		reconfigureSlurm(t, "echo TaskProlog="+taskProlog+"-uuids >>slurm.conf",
			"sed -i '/D173/s/$/ Type=mi300x/; /D173/!s/$/ Type=other/' gres.conf",
			"sed -i 's/Gres=gpu:8/Gres=gpu:mi300x:1,gpu:other:7/' slurm.conf")
		const show = "%s sh -c 'echo $CUDA_VISIBLE_DEVICES $ROCR_VISIBLE_DEVICES'"
		wantEqual(t, "with no GPU", alice.run(show, "srun -Q"), "-1 -1")
		wantEqual(t, "with inherited values",
			alice.run(show, "ROCR_VISIBLE_DEVICES=0 SLURM_GPUS_ON_NODE=1 srun -Q"), "-1 -1")
		// HIP would obey CUDA_VISIBLE_DEVICES=-1.
		wantEqual(t, "with an AMD GPU", alice.run(show, "srun -Q --gres=gpu:mi300x:1"), "0 GPU-5ab5717e00000025")
	})

	const policy = "gpus.amd = true\ngpus.unmanaged = ['e3:00.0']\n"
	takeBookings(t, policy)
	wantEqual(t, "by model", alice.book("--model mi300x").GPUs.String(), "4")
	alice.opensAMD(wholeMI300X)
	alice.opens(noNodes)
	alice.book("--gpu-ids 1")
	alice.opens(gpuNodes(1))
	wantText(t, alice.run("ROCR_VISIBLE_DEVICES=4 sessiond why"), "unset ROCR_VISIBLE_DEVICES")
	out := alice.run("ROCR_VISIBLE_DEVICES=4 sessiond run --gpu-ids 6 -- sh -c 'echo ${ROCR_VISIBLE_DEVICES-unset}; " +
		"try-open /dev/dri/* /dev/nvidia?'")
	wantText(t, out, "unset")
	wantOpened(t, out, drmNodes(integrated, partition1))

	t.Run("a bad policy file opens nothing", func(t *testing.T) {
		keepPolicy(t)
		writeFile(t, policyFile, "gpus.amd = yes")
		root(t).run("systemctl restart sessiond")
		wantOpened(t, login(t, "bob").run(tryDRM), drmNodes(integrated))
		wantOpened(t, alice.run(tryDRM), drmNodes(integrated, wholeMI300X))
	})
	root(t).run("sessiond disable")
	wantEqual(t, "nodes closed after disable", alice.run(tryDRM+" | grep -c EPERM || true"), "0")
}

func TestAMDContainersHaveTheirUsersGPUs(t *testing.T) {
	inAMDLab(t, lab.Docker)
	root(t).run(lab.MakeDockerImage)
	root(t).run("sessiond enable --docker")
	recipe := strings.Replace(example(t, "docs/amd.md", "Containers", "sh"), "IMAGE", "--network none lab sh -c '"+
		tryDRM+"'", 1)
	recipe = strings.Replace(recipe, "docker run", "docker run -v /dev/driverless:/dev/driverless", 1)
	alice := login(t, "alice")
	giveSlurm(t, renderNode(partition0), renderNode(partition1), renderNode(wholeMI300X))
	wantOpened(t, alice.run("srun -Q --gres=gpu:1 %s", recipe), drmNodes(integrated, radeon, partition0))

	takeBookings(t, "gpus.amd = true")
	out := alice.run("%s 2>&1", strings.TrimSpace(recipe))
	wantText(t, out, "you have no AMD GPU now")
	wantOpened(t, out, drmNodes(integrated))
	alice.book("--gpu-ids 0")
	wantOpened(t, alice.run("%s", recipe), drmNodes(integrated, wholeMI300X))
	wantOpened(t, alice.run("sessiond run --gpu-ids 2 -- %s", recipe), drmNodes(integrated, partition1))
	alice.fails(1, "docker create --device "+renderNode(partition0)+" lab true", "GPU 1 is not yours")
}

// wantAMDOffered checks an enabled machine whose policy says nothing of AMD.
func wantAMDOffered(t *testing.T) {
	t.Helper()
	alice := login(t, "alice")
	wantAllOpen := func(when string) {
		t.Helper()
		wantEqual(t, "closed "+when, alice.run(listClosedAMD)+login(t, "bob").run(listClosedAMD), "")
	}
	wantAllOpen("after the upgrade")
	root(t).run("sessiond enable")
	wantAllOpen("after another enable")
	wantEqual(t, "GPUs", len(status(t).GPUs), 4)
	wantText(t, root(t).run("sessiond doctor"), "warn  amd:", "sudo sessiond enable --amd")

	wantText(t, root(t).run("sessiond enable --amd=false; sessiond doctor"), "pass  amd:")
	wantAllOpen("after the admin has declined")

	root(t).fails(1, "sessiond enable --amd", "drives a display")
	pid := alice.run("amdgpu compute 100 %d", wholeMI300X)
	changePolicy(t, "strays.action = 'kill'")
	root(t).fails(1, "sessiond enable --amd --displays=open", "process "+pid, "nothing was changed")
	alice.run("kill %s", pid)
	awaitEnded(t, pid)
	root(t).run("%s", strings.ReplaceAll(example(t, "docs/amd.md", "Turning it on", "sh"), "sudo ", ""))
	alice.opensAMD()
	root(t).run("sessiond enable --amd --check && sessiond enable --amd=false")
	wantAllOpen("after the admin has gone back")
}

func TestAMDGPUsThatComeAfterEnableStayOpen(t *testing.T) {
	inBareBox(t, "")
	install(t)
	addAMD(t, "load")
	root(t).run("systemctl restart sessiond") // its mounts are its own
	wantAMDOffered(t)
}

func TestReleasedMachineKeepsItsAMDGPUsOpen(t *testing.T) {
	if !platform.Native {
		t.Skip("it needs a box")
	}
	withRelease(t)
	addAMD(t, "load")
	upgrade(t)
	wantText(t, root(t).run("released policy show"), "allow_control")
	wantAMDOffered(t)
}

// This tests the check, and says nothing of AMD's driver. The stand-in KFD does not list a process that opens it.
func TestGPUCheckOnAMDStandIns(t *testing.T) {
	inBareBox(t, "")
	addAMD(t, "load", "remove_nvidia")
	installTool(t, "gpucheck")
	writeFile(t, "/usr/local/bin/rocminfo", "#!/bin/sh\ntry-open /dev/dri/renderD1[67][03589] | "+
		"sed -n 's/.* open/  Device Type:   GPU/p'")
	root(t).fails(1, "chmod +x /usr/local/bin/rocminfo; gpucheck",
		"pass  AMD: sysfs gives each GPU's memory",
		"pass  AMD: with 0 granted, access(2)", "pass  AMD: with 1 granted, access(2)",
		"pass  AMD: with 0 granted, rocminfo", "pass  AMD: with 1 granted, rocminfo",
		"FAIL  AMD: with 1 granted, KFD", "FAIL  AMD: the scan")
}
