package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const killStrays = quickStrays + "strays.action = 'kill'\n"

// holdInContainer returns the id of a container of root's, and the pid of its holder.
func holdInContainer(t *testing.T, index int) (id, pid string) {
	t.Helper()
	const podman = "podman --log-level=error --storage-driver=vfs"
	id = root(t).run("mkdir -p rootfs && cp -u /usr/local/bin/hold rootfs/ && "+
		"%s run -d --network=none --device %s --rootfs $PWD/rootfs /hold %[2]s", podman, node(index))
	undo(t, "%s rm -f -t 0 %s", podman, id)
	return id, root(t).await("pgrep -xf '/hold %s'", node(index))
}

func standings(t *testing.T) map[string]api.Standing {
	t.Helper()
	found := map[string]api.Standing{}
	for _, gpu := range status(t).GPUs {
		for _, holder := range gpu.Holders {
			found[fmt.Sprint(holder.PID)] = holder.Standing
		}
	}
	return found
}

func TestStraysAreReportedThenEndedAndTheRestIsSpared(t *testing.T) {
	inGuest(t)
	const base = "exempt.units = ['lab-*.service']\n"
	takeBookings(t, base+"exempt.users = ['admin', 'bob', 'carol']")
	alice, bob, carol, admin := login(t, "alice"), login(t, "bob"), login(t, "carol"), login(t, "admin")
	root(t).run("cp /usr/local/bin/hold /usr/local/bin/nvidia-cuda-mps-server; "+
		"mknod -m 666 /var/tmp/innocent c 195 %d", slices.Index(indexOfMinor, 1))
	alice.run("sessiond book --gpu-ids 0")
	containerID, container := holdInContainer(t, 3)
	_, bookersContainer := holdInContainer(t, 0)

	// Bob and Carol opened theirs before the gate was closed to them.
	strays := map[string]string{
		"by descriptor":      bob.hold("", 1),
		"by mapping":         bob.hold("-m", 1),
		"by another path":    bob.run("hold -b /var/tmp/innocent"),
		"by a DRM node":      bob.run("hold -b /dev/dri/by-path/pci-0000:00:11.0-render"),
		"by its last thread": bob.hold("-t", 1),
		"deaf to SIGTERM":    bob.hold("-i", 0),
		"named slurmstepd": bob.run("mkdir bin; cp /usr/local/bin/hold bin/slurmstepd; "+
			"bin/slurmstepd -b %s", node(1)),
		"named as MPS": bob.run("cp bin/slurmstepd bin/nvidia-cuda-mps-server; "+
			"bin/nvidia-cuda-mps-server -b %s", node(1)),
		"in a user's own unit of an exempt name": bob.run("systemd-run --user --quiet --scope "+
			"--unit=lab-mine hold -b %s", node(1)),
		"in an ungated service": holdAsService(t, "notebooks", "--uid=bob", "hold "+node(1)),
	}
	spared := map[string]string{
		"the booking's owner":      alice.hold("", 0),
		"an exempt user":           admin.hold("", 1),
		"root":                     root(t).hold("", 1),
		"a system service":         holdAsService(t, "persistenced", "--uid=daemon", "hold "+node(1)),
		"an exempt unit":           holdAsService(t, "lab-monitor", "--uid=bob", "hold "+node(1)),
		"a path, which is no hold": bob.hold("-p", 1),
		"an MPS server":            carol.run("nvidia-cuda-mps-server -b %s", node(2)),
		"an MPS client":            carol.hold("", 2),
		"the booker's container":   bookersContainer,
		"the display server": holdAsService(t, "display",
			"--uid=carol -p PAMName=login -p TTYPath=/dev/tty7 -p StandardInput=tty -E XDG_SEAT=seat0 -E XDG_VTNR=7",
			"hold /dev/dri/by-path/pci-0000:00:11.0-card"),
	}
	journal, bobs := journalSince(t), bob.terminal()
	changePolicy(t, "mode = 'booking'\nexempt.users = ['admin']\n"+base+quickStrays)
	bobs.prints("it has GPU 1 open without a job or a booking", "only reports such processes")
	found := standings(t)
	for kind, pid := range strays {
		wantEqual(t, kind, found[pid], api.Stray)
	}
	wantEqual(t, "the display server", found[spared["the display server"]], api.Service)
	wantText(t, root(t).run("sessiond reap; sessiond reap"), "in container "+containerID[:12])
	wantEqual(t, "entries for one stray",
		root(t).run("journalctl --sync; %s SESSIOND_PID=%s | wc -l", journal, strays["by mapping"]), "1")
	wantText(t, bob.run("sessiond metrics"),
		`sessiond_strays{standing="stray"} 12`, `sessiond_strays{standing="container"} 2`)
	wantAlive(t, strays)

	changePolicy(t, "mode = 'booking'\nexempt.users = ['admin']\n"+base+killStrays)
	awaitEnded(t, slices.Collect(maps.Values(strays))...)
	wantText(t, bob.run("sessiond metrics"),
		`sessiond_kills_total{signal="SIGTERM"} 10`, `sessiond_kills_total{signal="SIGKILL"} 1`)
	wantAlive(t, map[string]string{"a container": container})
	changePolicy(t, "mode = 'booking'\nexempt.users = ['admin']\n"+base+killStrays+"strays.containers = 'kill'")
	awaitEnded(t, container)
	wantAlive(t, spared)
}

func TestJobsAreSparedUnderAnyProctrack(t *testing.T) {
	inGuest(t)
	setPolicy(t, killStrays+"strays.containers = 'kill'")
	t.Run("cgroup", func(t *testing.T) {
		j := submit(t, "alice", "--gres=gpu:4")
		_, container := holdInContainer(t, 3)
		adopted := login(t, "alice").hold("", 1)
		awaitHolder(t, container, func(h api.Holder) bool { return strings.Contains(h.Spared, "may have started it") })
		awaitEnded(t, holdAsService(t, "stray", "--uid=alice", "hold -i /dev/nvidia0"))
		wantAlive(t, map[string]string{"a container on its GPU": container, "an adopted login's": adopted})
		cancel(t, j.id)
		awaitEnded(t, container)
	})
	for _, proctrack := range []string{"linuxproc", "pgid"} {
		t.Run(proctrack, func(t *testing.T) {
			reconfigureSlurm(t,
				"sed -i '/^PrologFlags/d; /^TaskPlugin/d; s|proctrack/cgroup|proctrack/"+proctrack+"|' slurm.conf")
			// The first leaves its parents, as a server that a job starts does.
			id := root(t).run(`cd /; setpriv --reuid=alice --regid=alice --init-groups ` +
				`sbatch --parsable -o /var/tmp/held --gres=gpu:1 ` +
				`--wrap 'echo $(hold -b /dev/nvidia0); hold /dev/nvidia0'`)
			t.Cleanup(func() { cancel(t, id) })
			const bothHeld = `test "$(wc -l </var/tmp/held)" = 2 && cat /var/tmp/held && rm /var/tmp/held`
			pids := strings.Fields(root(t).await(bothHeld))
			awaitEnded(t, holdAsService(t, "stray", "--uid=alice", "hold -i /dev/nvidia0"))
			wantAlive(t, map[string]string{"an orphan": pids[0], "a task": pids[1]})
			awaitHolder(t, pids[1], func(h api.Holder) bool { return h.Standing == api.InJob && h.Job.String() == id })
		})
	}
}

func TestOnePassEndsOnlySoMany(t *testing.T) {
	inGuest(t)
	setPolicy(t, "strays.action = 'kill'\nstrays.interval = '1h'")
	holdAsService(t, "crowd", "--uid=bob -p RemainAfterExit=yes -p KillMode=process", "hold -c 40 "+node(0))
	stages := func(flags string) string {
		count := map[api.Stage]int{}
		for _, h := range decode[api.Pass](t, root(t).run("sessiond reap --json %s", flags)).Strays {
			count[h.Stage]++
		}
		return fmt.Sprint(count)
	}
	wantEqual(t, "dry run", stages("--dry-run"), "map[warned:40]")
	wantEqual(t, "after a dry run", status(t).GPUs[0].Holders[0].Stage, api.Untouched)
	login(t, "bob").fails(1, "sessiond reap --dry-run", "only root")

	// They are warned under a short interval, and a long one then leaves the passes to reap.
	changePolicy(t, "strays.action = 'kill'\nstrays.interval = '6s'")
	root(t).await("sessiond status | tr -s ' \\n' ' ' | grep 'get SIGTERM'")
	changePolicy(t, "strays.action = 'kill'\nstrays.interval = '1h'")
	eventually(t, func() error {
		if got := stages("--dry-run"); got != "map[terminated:32 warned:8]" {
			return fmt.Errorf("a pass would leave %s", got)
		}
		return nil
	})
	wantEqual(t, "alive after dry runs", root(t).run("pgrep -cx hold"), "40")
	wantEqual(t, "a pass", stages(""), "map[terminated:32 warned:8]")
	root(t).await(`test "$(pgrep -cx -r S hold)" = 8`)
}

func TestHolderThatWillNotDieMarksItsGPUStuck(t *testing.T) {
	inGuest(t)
	takeBookings(t, killStrays)
	const stuck = "/sys/module/standin_gpu/parameters/stuck"
	root(t).run("echo 1 >%s", stuck)
	holder := holdAsService(t, "stuck", "--uid=bob", "hold -r "+node(0))

	// Nobody answers for this file system, so stat and lsof hang on it.
	onDeadServer := holdAsService(t, "dead-server", "", `sh -c 'exec 3<>/dev/fuse; `+
		`mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0,allow_other dead /mnt && `+
		`exec hold -p /mnt'`)
	root(t).fails(137, fmt.Sprintf("timeout -s KILL 1 stat -L /proc/%s/fd/4 & wait $!", onDeadServer))

	alice := login(t, "alice")
	wantEqual(t, "her booking", alice.book("--gpu-ids 0").State, api.Pending)
	awaitHolder(t, holder, func(h api.Holder) bool { return h.Stage == api.Stuck })
	wantText(t, alice.run("sessiond status; sessiond metrics"), "STUCK", `sessiond_gpus{state="stuck"} 1`)
	wantEqual(t, "warnings", fmt.Sprint(status(t).Warnings), "[]")
	alice.opens(noNodes)
	root(t).run("echo 0 >%s", stuck)
	alice.comesToOpen(gpuNodes(0))
}
