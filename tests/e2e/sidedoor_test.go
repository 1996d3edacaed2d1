package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// reporting wraps a command so that its output appears, whole, in a file.
func reporting(t *testing.T, command string) (wrapped string, output func() string) {
	t.Helper()
	dir := root(t).run("d=$(mktemp -d -p /var/tmp) && chmod 777 $d && echo $d")
	undo(t, "rm -r %s", dir)
	writeFile(t, dir+"/script", fmt.Sprintf("{ %s; } >%s/new 2>&1; mv %[2]s/new %[2]s/out\n", command, dir))
	return "/bin/sh " + dir + "/script", func() string { return root(t).await("cat %s/out", dir) }
}

func runByAt(t *testing.T, user, command string) string {
	t.Helper()
	wrapped, output := reporting(t, command)
	root(t).run("cd /; echo %s | setpriv --reuid=%s --regid=%[2]s --init-groups at now", wrapped, user)
	return output()
}

func runByCron(t *testing.T, user, command string) string {
	t.Helper()
	wrapped, output := reporting(t, "PATH=/usr/local/bin:$PATH; "+command)
	// cron runs @reboot entries when it starts without this file.
	root(t).run("echo '@reboot %s' | crontab -u %s - && rm -f /run/crond.reboot && systemctl restart cron",
		wrapped, user)
	return output()
}

func TestCronAndAtOpenNoGPUEvenWithAJob(t *testing.T) {
	inLab(t)
	setPolicy(t, "login.without_job = 'deny'") // which is for SSH alone
	submit(t, "alice", "--gres=gpu:1")
	for _, out := range []string{
		runByCron(t, "alice", whereAmI), runByAt(t, "alice", whereAmI), runByAt(t, "bob", whereAmI),
	} {
		wantText(t, out, ":/user.slice/user-100", "job=.")
		wantOpened(t, out, noNodes)
	}
}

func TestConsoleLoginOpensNoGPU(t *testing.T) {
	inGuest(t)
	withAndWithoutPAMSystemd(t, func(t *testing.T, _ bool) {
		wrapped, output := reporting(t, "tty; try-open")
		undo(t, "systemctl stop console-test 2>/dev/null; rm /home/carol/.bash_profile")
		writeFile(t, "/home/carol/.bash_profile", "exec "+wrapped+"\n")
		root(t).run("systemd-run --quiet --collect --unit=console-test -p TTYPath=/dev/tty7 -p StandardInput=tty " +
			"agetty --autologin carol tty7 linux")
		tty, opened, _ := strings.Cut(output(), "\n")
		wantEqual(t, "terminal", tty, "/dev/tty7")
		wantOpened(t, opened, noNodes)
	})
}

func TestRootlessContainerOpensNoGPU(t *testing.T) {
	inGuest(t) // a privileged container wants a /sys that can be written
	const podman = "mkdir -p rootfs && cp /usr/local/bin/try-open rootfs/ && " +
		"podman --log-level=error --storage-driver=vfs run --rm " +
		"--network=none --privileged --rootfs $PWD/rootfs /try-open"
	carol := login(t, "carol")
	wantOpened(t, carol.run(podman), noNodes)
	setPolicy(t, "exempt.users = ['carol']")
	wantOpened(t, carol.run(podman), allNodes)
}

func TestServiceInConfineUnitsOpensNoGPU(t *testing.T) {
	inLab(t)
	writeFile(t, "/etc/systemd/system/notebooks.service",
		"[Service]\nUser=alice\n"+
			"ExecStart=/bin/sh -c 'while read -r _ </run/notebooks.in; do try-open >/run/notebooks.out; done'\n")
	root(t).run("mkfifo -m 666 /run/notebooks.in /run/notebooks.out; " +
		"systemctl daemon-reload; systemctl start notebooks")
	opens := func(want []string) {
		t.Helper()
		wantOpened(t, root(t).run("echo >/run/notebooks.in; cat /run/notebooks.out"), want)
	}
	opens(allNodes)

	setPolicy(t, "login.confine_units = ['notebooks.service', 'absent.service']")
	opens(noNodes)
	wantText(t, root(t).run("sessiond status"), "this machine has no unit absent.service")
	changePolicy(t, "login.confine_units = ['notebooks.service']\ngpus.unmanaged = ['00:10.0']")
	opens(nodes(2))

	// As after a reboot, before the daemon is up.
	root(t).run("systemctl stop sessiond notebooks; rm -r /run/systemd/system.control/notebooks.service.d; " +
		"systemctl daemon-reload; systemctl start notebooks")
	opens(noNodes)
	root(t).run("systemctl start sessiond")

	changePolicy(t, "")
	opens(allNodes)
	root(t).run("! ls -d /etc/systemd/system/notebooks.service.d /etc/systemd/system/absent.service.d " +
		"2>/dev/null | grep .")
}

func TestDRMNodesFollowTheirGPU(t *testing.T) {
	inGuest(t)
	drm := func(bus string) []string {
		return strings.Fields(root(t).await("readlink -e /dev/dri/by-path/pci-0000:00:%s.0-card "+
			"/dev/dri/by-path/pci-0000:00:%[1]s.0-render", bus))
	}
	first, other := drm("10"), drm("18")
	drm("11")
	alice := login(t, "alice")
	const tryAll = "try-open /dev/dri/card* /dev/dri/render*"
	wantOpened(t, alice.run(tryAll), other)
	changePolicy(t, "gpus.unmanaged = ['00:10.0']")
	wantOpened(t, alice.run(tryAll), slices.Sorted(slices.Values(slices.Concat(first, other))))
}

// As on a machine where CUDA has not run since the boot.
func TestGrantLoadsWhatCUDANeeds(t *testing.T) {
	inGuest(t)
	takeBookings(t, "")
	alice := login(t, "alice")
	const unload = "rmmod nvidia_uvm && rm /dev/nvidia-uvm /dev/nvidiactl %s"
	root(t).run(unload, node(1))
	alice.run("sessiond book --gpu-ids 1")
	alice.opens(gpuNodes(1))

	killed := alice.start(false, "exec sessiond run --gpu-ids 2 -- hold %s", node(2))
	killed.prints("has GPU 2")
	root(t).await("pkill -KILL -x hold")
	alice.comesToOpen(gpuNodes(1))

	alice.run("sessiond release")
	root(t).run(unload, node(1))
	changePolicy(t, "gpus.unmanaged = ['00:11.0']")
	alice.comesToOpen(gpuNodes(1))
}

// What was opened before the gate closed stays open, and neither enable nor disable ends it.
func TestEnableNamesTheHoldersAndEndsNone(t *testing.T) {
	inGuest(t)
	root(t).run("sessiond disable")
	training := login(t, "alice").hold("", 0)
	wantText(t, root(t).run("sessiond enable"), "alice's process "+training+" (hold): keeps running")
	root(t).run("sessiond reap && sessiond disable")
	wantAlive(t, map[string]string{"her training": training})
}

func TestDriversLoadedAfterTheLogin(t *testing.T) {
	inGuest(t)
	root(t).run("rmmod standin_gpu nvidia_uvm && rm /dev/nvidia*")
	root(t).await("sessiond status | grep 'No GPU was found'")
	alice := login(t, "alice")

	// uio takes the dynamic major that nvidia-uvm had. No hardware is behind these nodes,
	// so any answer but EPERM is their driver's.
	root(t).run(`modprobe -a usbserial ib_uverbs uio && mknod -m 666 /dev/ttyUSB9 c 188 9 &&
		mknod -m 666 /dev/uverbs9 c 231 201 &&
		mknod -m 666 /dev/uio9 c $(sed -n 's/ uio$//p' /proc/devices) 9`)
	alice.await("! try-open /dev/ttyUSB9 /dev/uverbs9 /dev/uio9 | grep EPERM")

	root(t).run("standin-gpus")
	alice.opens(noNodes)
	root(t).await("sessiond status | grep '^3 '")
	alice.opens(noNodes)
	login(t, "bob").isConfined()
}
