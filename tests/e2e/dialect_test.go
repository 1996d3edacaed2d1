package e2e

import (
	"slices"
	"strings"
	"testing"
)

// startFakeStepd starts a scripted stepd for a job of alice's that has /dev/nvidia1, and returns its unit.
func startFakeStepd(t *testing.T, id, flags string) string {
	t.Helper()
	installTool(t, "fakestepd")
	unit := "fakestepd-" + id
	undo(t, "systemctl stop %s 2>/dev/null; rm -f /var/spool/slurmd/lab_%s.4294967292", unit, id)
	root(t).run("systemd-run --quiet --collect --unit=%s -p Type=notify -p Delegate=yes -p KillSignal=KILL "+
		"fakestepd -job %s %s", unit, id, flags)
	return unit
}

func needCgroupV2(t *testing.T) {
	if platform.CgroupV1 {
		t.Skip("the scripted stepd has only cgroup v2's layouts")
	}
}

func TestNewerSlurmDialects(t *testing.T) {
	inLab(t)
	needCgroupV2(t)
	for name, c := range map[string]struct{ flags, cgroup string }{
		"25.11": {"-version 44", "/job_90000/step_extern/user/task_special"},
		"26.05": {"-version 45 -cgroup s5K1KKYAYG5D00", "/s5K1KKYAYG5D00/step_extern/user/task_special"},
	} {
		t.Run(name, func(t *testing.T) {
			startFakeStepd(t, "90000", c.flags+" -namespaces")
			alice := login(t, "alice")
			wantText(t, alice.screen("true"), "is in job 90000, with GPU 3.")
			wantText(t, alice.cgroup(), c.cgroup)
			alice.opens(nodes(1))
			wantEqual(t, "user namespace", alice.run("readlink /proc/self/ns/user"), alice.run("cat /tmp/of-the-job"))
			wantEqual(t, "the first process of its PID namespace",
				alice.run("cat /proc/1/comm; test -d /proc/$$"), "sleep")
		})
	}
}

func TestStepdThatMisbehavesLeavesTheLoginConfined(t *testing.T) {
	inLab(t)
	needCgroupV2(t)
	for _, c := range []struct{ fault, told string }{
		{"starting", "job 90000 is starting"},
		{"ending", "job 90000 is ending"},
		{"other-owner-on-second-connection", "it belongs to another user"},
		{"ending-on-second-connection", "it is ending"},
		{"hangs-up-on-adopt", "it is ending"},
		{"claims-to-adopt", "did not move the process"},
		{"ends-after-adopt", "it is ending"},
		{"silent-after-adopt", "does not answer"},
		{"no-filter", "ConstrainDevices=yes"},
	} {
		t.Run(c.fault, func(t *testing.T) {
			startFakeStepd(t, "90000", "-fault "+c.fault)
			alice := login(t, "alice")
			wantText(t, alice.screen("true"), c.told)
			alice.isConfined()
			if slices.Contains([]string{"starting", "ending", "no-filter"}, c.fault) { // the others show only on a move
				wantText(t, strings.ToLower(alice.run("sessiond why --json")), "not-joinable", strings.ToLower(c.told))
			}
		})
	}
}
