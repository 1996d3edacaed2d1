package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/setup"
)

// changesOf runs enable or disable with --json, and lists the changes as "action name".
func changesOf(t *testing.T, command string) string {
	t.Helper()
	report := decode[setup.Report](t, root(t).run("sessiond %s --json 2>/root/said || cat /root/said", command))
	var changes []string
	for _, c := range report.Changes {
		changes = append(changes, fmt.Sprint(c.Action, " ", c.Name))
	}
	wantEqual(t, "changed", report.Changed, changes != nil)
	return strings.Join(changes, ", ")
}

// footprint is a command whose output differs if a file was written, the daemon restarted or systemd reloaded.
const footprint = `find /etc/pam.d /etc/sessiond /etc/systemd/system /var/lib/sessiond/backup -printf '%p %i %T@\n' |
	sort | md5sum; systemctl show -p MainPID sessiond; systemctl show -p UnitsLoadTimestampMonotonic`

func TestEnableChangesOnlyWhatDiffers(t *testing.T) {
	prepareSite(t)
	const floor, service = "/etc/systemd/system/user-.slice.d/10-sessiond.conf", "sessiond.service"
	root(t).fails(1, "sessiond enable --check --json", `"changed": true`, `"dry_run": true`, `"mode = \"slurm\"`)
	planned := changesOf(t, "enable --dry-run")
	wantText(t, planned, "write "+policyFile, "write /etc/pam.d/sshd", "write "+floor, "start "+service)
	wantEqual(t, "what was done", changesOf(t, "enable"), planned)

	before := root(t).run("%s", footprint)
	wantText(t, root(t).run("sessiond enable && sessiond enable --check"), "nothing to change")
	wantEqual(t, "the changes", changesOf(t, "enable --audit=false --docker=false"), "")
	wantEqual(t, "the machine", root(t).run("%s", footprint), before)

	for _, c := range []struct {
		drift, want string
		restarts    bool
	}{
		{"systemctl disable sessiond", "enable " + service, false},
		{"sed -i '/pam_sessiond/d; /uid eq 0/d' /etc/pam.d/cron", "write /etc/pam.d/cron", false},
		{`sed -i 's/^#users = \[/users = ["admin"/' ` + policyFile, "reload " + service, false},
		{"cd /usr/local/bin && cp sessiond new && mv new sessiond", "restart " + service, true},
		{"systemctl stop sessiond && echo DeviceAllow=char-* >>" + floor, "write " + floor + ", start " + service,
			true},
	} {
		daemon := mainPID(t, "sessiond")
		root(t).run("%s", c.drift)
		root(t).fails(1, "sessiond enable --check", "would change")
		wantEqual(t, "after "+c.drift, changesOf(t, "enable"), c.want)
		wantEqual(t, "restarted after "+c.drift, mainPID(t, "sessiond") != daemon, c.restarts)
		root(t).run("sessiond enable --check")
	}
	login(t, "admin").opens(allNodes)
	alice := login(t, "alice")
	alice.isConfined()

	wantEqual(t, "starting to audit", changesOf(t, "enable --audit"), "write "+policyFile+", reload "+service)
	alice.opens(allNodes)
	wantEqual(t, "auditing again", changesOf(t, "enable --audit"), "")
	wantText(t, changesOf(t, "enable --audit=false"), "write "+floor)
	alice.opens(noNodes)

	wantText(t, changesOf(t, "disable"), "restore /etc/pam.d/sshd", "stop "+service, "disable "+service,
		"remove "+floor)
	wantEqual(t, "a second disable", changesOf(t, "disable"), "")
}

func TestEnableAsksAboutADisplayThatAnEditedPolicyWouldClose(t *testing.T) {
	inBareBox(t, "")
	addAMD(t, "load", "remove_nvidia")
	install(t, "--amd=false")
	root(t).run("sed -i 's/^amd = false/amd = true/' %s", policyFile)
	root(t).fails(1, "sessiond enable", "drives a display")
	wantEqual(t, "AMD nodes that are closed", login(t, "alice").run(listClosedAMD), "")
}
