package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/doctor"
)

// diagnosis returns doctor's exit status, and a line for each finding that is no pass.
func (s shell) diagnosis() (status string, findings []string) {
	s.t.Helper()
	report, status, _ := strings.Cut(s.run(`sessiond doctor --json 2>/dev/null; echo "status $?"`), "status ")
	for _, f := range decode[doctor.Report](s.t, report).Findings {
		if f.Result != doctor.Pass {
			findings = append(findings, fmt.Sprintf("%s %s %s: %s => %s", f.Result, f.Check, f.Source, f.Text, f.Fix))
		}
	}
	return status, findings
}

// Each of these breaks one thing, in a way that leaves the others to be seen. A finding is "result check place".
var breakages = []struct{ command, finding string }{
	{"echo UsePAM no >/etc/ssh/sshd_config.d/a.conf", "fail use-pam /etc/ssh/sshd_config.d/a.conf:1:"},
	{"sed -i '1i session sufficient pam_permit.so' /etc/pam.d/sshd", "fail pam-stack /etc/pam.d/sshd:1:"},
	{"true", "fail gate : a trial login as nobody opened [/dev/nvidia"},
	{
		"dropin user-.slice Slice 'DeviceAllow=char-* rw'",
		"fail floor /run/systemd/system/user-.slice.d/90-broken.conf:2:",
	},
	{
		"dropin slurmd.service Service 'DeviceAllow=/dev/null rw'",
		"fail device-allow /run/systemd/system/slurmd.service.d/90-broken.conf:2:",
	},
	{
		"dropin ssh.service Service 'DeviceAllow=char-[!n]* rw'",
		"warn device-allow /run/systemd/system/ssh.service.d/90-broken.conf:2:",
	},
	{"chmod 660 /dev/nvidia1", "fail device-nodes /dev/nvidia1: the file permissions"},
	{"echo 'export CUDA_VISIBLE_DEVICES=\"\"' >/etc/profile.d/a.sh", "warn visible-devices /etc/profile.d/a.sh:1:"},
	{"groupadd -U bob docker", "warn docker-group /etc/group:"},
	{"echo \"exempt.users = ['nosuch']\" >" + policyFile, "warn policy " + policyFile},
	{"systemctl stop sessiond", "fail daemon : sessiond is not running"},
	{
		"sed -i 's/0-3/0-2/' /etc/slurm/gres.conf",
		"fail slurm-gres /etc/slurm/gres.conf:1: gres.conf does not list /dev/nvidia3",
	},
	{"echo ConstrainDevice=yes >/etc/slurm/cgroup.conf", "fail slurm-constrain-devices /etc/slurm/cgroup.conf:1:"},
	{"sed -i 's/task-prolog$/absent/' /etc/slurm/slurm.conf", "fail slurm-task-prolog /etc/slurm/slurm.conf:"},
}

func TestDoctorPassesASoundMachineAndNamesEachThingThatIsBroken(t *testing.T) {
	inLab(t)
	root(t).run(`printf '%%s\n' LaunchParameters=use_interactive_step ` +
		`TaskProlog=/usr/local/libexec/sessiond/task-prolog >>/etc/slurm/slurm.conf`)
	if status, findings := root(t).diagnosis(); status != "0" || findings != nil {
		t.Errorf("a sound machine: exit status %s, with %q", status, findings)
	}
	if status, findings := login(t, "alice").diagnosis(); status != "0" || len(findings) != 2 ||
		!strings.HasPrefix(findings[0], "unknown gate") || !strings.HasPrefix(findings[1], "unknown outside-slice") {
		t.Errorf("without root: exit status %s, with %q", status, findings)
	}

	script := []string{`set -e; dropin() { mkdir -p /run/systemd/system/$1.d; ` +
		`printf '[%s]\n%s\n' "$2" "$3" >/run/systemd/system/$1.d/90-broken.conf; }`}
	for _, b := range breakages {
		script = append(script, b.command)
	}
	root(t).run("%s\nsystemctl daemon-reload", strings.Join(script, "\n"))
	status, findings := root(t).diagnosis()
	wantEqual(t, "exit status", status, "1")
	for _, b := range breakages {
		reported := func(f string) bool { return strings.HasPrefix(f, b.finding) && !strings.HasSuffix(f, "=> ") }
		if !slices.ContainsFunc(findings, reported) {
			t.Errorf("want %q, with a fix, in:\n%s", b.finding, strings.Join(findings, "\n"))
		}
	}
}
