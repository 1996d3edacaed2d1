package doctor

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/containerd/cgroups/v3"

	"github.com/gpu-sessiond/gpu-sessiond/etc"
)

type files map[string]string

func (f files) with(changes files) files {
	f = maps.Clone(f)
	maps.Copy(f, changes)
	return f
}

func (f files) root() fs.FS {
	root := fstest.MapFS{}
	for name, text := range f {
		if text != "absent" {
			root[name] = &fstest.MapFile{Data: []byte(text), Mode: 0o666}
		}
	}
	return root
}

// summary has "result file:line" for each finding that is no pass, and complains of one without a fix.
func summary(findings []Finding) string {
	var lines []string
	for _, f := range findings {
		if f.Result != Pass {
			lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s", f.Check, f.Result,
				strings.TrimPrefix(filepath.Base(f.String()), "."))))
		}
		if f.Fix == "" && (f.Result == Warn || f.Result == Fail) {
			lines = append(lines, "without a fix")
		}
	}
	return strings.Join(lines, ", ")
}

func TestEachFlawInAFileIsNamedWithItsLine(t *testing.T) {
	const sshd, logind, module = "etc/pam.d/sshd", "@include common-session\n", "session required pam_sessiond.so\n"
	sound := files{
		"usr/lib64/security/pam_sessiond.so": "", sshd: logind + etc.PAMLines,
		"etc/pam.d/common-session": "session optional pam_systemd.so", "etc/pam.d/su": logind,
		"etc/ssh/sshd_config": "Include sshd_config.d/*.conf\n#UsePAM no\nusepam=yes\nUsePAM no",
		"etc/profile.d/a.sh":  "# CUDA_VISIBLE_DEVICES=\necho $CUDA_VISIBLE_DEVICES", "dev/nvidia0": "",
	}
	for _, c := range []struct {
		changes files
		want    string
	}{
		{nil, ""},
		{files{"etc/ssh/sshd_config": ""}, "fail sshd_config"},
		{files{"etc/ssh/sshd_config.d/a.conf": "\r\nUsePAM No\r\n"}, "fail a.conf:2"},
		{files{"etc/ssh/sshd_config.d/a.conf": "Include /etc/ssh/sshd_config"}, "unknown"},
		{files{"usr/lib64/security/pam_sessiond.so": "absent"}, "fail"},
		{files{sshd: logind}, "fail sshd"},
		{files{"etc/pam.d/cron": logind}, "fail cron"},
		{files{sshd: logind + module}, "fail sshd:2"},
		{files{sshd: logind + strings.Replace(etc.PAMLines, "required", "optional", 1)}, "fail sshd:4"},
		{files{sshd: etc.PAMLines + logind}, "fail common-session:1"},
		{files{sshd: etc.PAMLines}, "warn sshd:3"},
		{files{"etc/pam.d/common-session": "session optional pam_systemd.so\nsession sufficient pam_sss.so"},
			"fail common-session:2"},
		{files{"etc/pam.d/common-session": "session [success=2 default=ignore] pam_krb5.so\n" +
			"session optional pam_systemd.so"}, "fail common-session:1"},
		{files{"etc/pam.d/su": module}, "fail su:1"},
		{files{sshd: "account required pam_slurm.so\n" + sound[sshd]}, "warn sshd:1"},
		{files{sshd: "account required pam_slurm_adopt.so\n" + sound[sshd]}, "warn sshd:1"},
		{files{"etc/environment": `CUDA_VISIBLE_DEVICES=""`}, "warn environment:1"},
		{files{"etc/profile.d/a.sh": "\n[ $UID = 0 ] || export CUDA_VISIBLE_DEVICES=-1"}, "warn a.sh:2"},
	} {
		root := sound.with(c.changes).root()
		var findings []Finding
		for _, some := range [][]Finding{checkUsePAM(root), checkStacks(root, true), checkVisibleDevices(root),
			checkNodes(root)} {
			findings = append(findings, some...)
		}
		if got := summary(findings); got != c.want {
			t.Errorf("%q: got %q, want %q: %+v", c.changes, got, c.want, findings)
		}
	}
}

func TestClosedNodesAreTracedToTheirSetting(t *testing.T) {
	root := fstest.MapFS{"dev/nvidia0": {Mode: 0o660},
		"etc/modprobe.d/a.conf": {Data: []byte("\noptions nvidia NVreg_DeviceFileMode=0660")}}
	if got := summary(checkNodes(root)); got != "fail a.conf:2" {
		t.Errorf("got %q", got)
	}
}

func TestSystemdAndItsCgroups(t *testing.T) {
	for _, c := range []struct {
		version string
		mode    cgroups.CGMode
		want    string
	}{
		{`"252.39-1~deb12u1"`, cgroups.Unified, ""}, {"239 (239-78.el8)", cgroups.Legacy, "warn"},
		{`"239 (239-78.el8)"`, cgroups.Unified, "fail"},
		{"v249.11", cgroups.Unified, "warn"}, {"245.4", cgroups.Hybrid, "warn"},
		{"252", cgroups.Unavailable, "fail"}, {"", cgroups.Unified, "unknown"},
	} {
		if got := summary(judgeSystemd(ParseVersion(c.version), c.mode)); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

var soundSlurm = files{
	"slurm.conf": "ClusterName=a\nProctrackType=proctrack/cgroup\nTaskPlugin=task/affinity,task/cgroup\n" +
		"PrologFlags=X11\nGresTypes=gpu,mps\n" +
		"LaunchParameters=use_interactive_step\nTaskProlog=/usr/libexec/sessiond/task-prolog\nFastSchedule=1\n" +
		"Include /etc/slurm/nodes.conf\n",
	"nodes.conf":  "NodeName=cpu[1-9]\nNodeName=DEFAULT Gres=gpu:a100:2\nNodeName=gpu[1-4] \\\n  CPUs=8\n",
	"cgroup.conf": "CgroupAutomount=yes\nconstraindevices = \"True\"\n",
	"gres.conf":   "NodeName=gpu[1-4] Name=gpu Type=a100 File=/dev/nvidia[0-1]\n",
}

func (f files) examine(t *testing.T, version, node string) (Report, error) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range f {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return ExamineSlurm(filepath.Join(dir, "slurm.conf"), ParseVersion(version), node)
}

func TestEachFlawInSlurmsConfigurationIsNamedWithItsLine(t *testing.T) {
	edit := func(file, old, with string) files {
		return files{file: strings.Replace(soundSlurm[file], old, with, 1)}
	}
	mps := files{"gres.conf": soundSlurm["gres.conf"] + "Name=mps Count=200 File=/dev/nvidia0"}
	for _, c := range []struct {
		changes             files
		version, node, want string
	}{
		{nil, "24.11.5", "", ""},
		{files{"slurm.conf": "\ufeff" + strings.ReplaceAll(soundSlurm["slurm.conf"], "\n", " \r\n")}, "22.05",
			"gpu2", ""},
		{edit("slurm.conf", "X11", "Alloc"), "24.11", "", "slurm-contain fail slurm.conf:4"},
		{edit("slurm.conf", "PrologFlags", "PrologFlag"), "24.11", "", "slurm-contain fail slurm.conf:4"},
		{edit("slurm.conf", "proctrack/cgroup", "proctrack/linuxproc"), "24.11", "",
			"slurm-proctrack fail slurm.conf:2"},
		{edit("slurm.conf", ",task/cgroup", ""), "24.11", "", "slurm-task-plugin fail slurm.conf:3"},
		{edit("cgroup.conf", "True", "no"), "24.11", "", "slurm-constrain-devices fail cgroup.conf:2"},
		{edit("cgroup.conf", "constraindevices", "ConstraintDevices"), "24.11", "",
			"slurm-constrain-devices fail cgroup.conf:2"},
		{files{"cgroup.conf": ""}, "24.11", "", "slurm-constrain-devices fail cgroup.conf"},
		{edit("slurm.conf", "FastSchedule=1", "ConstrainDevices=yes"), "24.11", "",
			"slurm-constrain-devices fail slurm.conf:8"},
		{edit("slurm.conf", "gpu,mps", "mps"), "24.11", "", "slurm-gres fail slurm.conf:5"},
		{edit("gres.conf", "1-4", "1-3"), "24.11", "", "slurm-gres fail gres.conf"},
		{edit("gres.conf", "1-4", "1-3"), "24.11", "gpu3", ""},
		{edit("gres.conf", "0-1", "0-3"), "24.11", "", "slurm-gres fail nodes.conf:3"},
		{files{"gres.conf": "Name=gpu Count=2"}, "24.11", "", "slurm-gres fail gres.conf:1"},
		{files{"gres.conf": "AutoDetect=nvml"}, "24.11", "", ""},
		{nil, "24.11", "cpu1", "slurm-gres warn slurm.conf"},
		{mps, "24.11", "", ""},
		{mps.with(edit("slurm.conf", "FastSchedule=1", `SallocDefaultCommand="srun --pty bash"`)), "19.05.2", "",
			"slurm-mps fail gres.conf:2, slurm-version warn"},
		{mps, "", "", "slurm-mps unknown gres.conf:2, slurm-version unknown"},
		{edit("slurm.conf", "use_interactive_step", "test_exec"), "24.11", "", "slurm-salloc warn slurm.conf:6"},
		{edit("slurm.conf", "TaskProlog", "#"), "24.11", "", "slurm-task-prolog warn slurm.conf"},
		{edit("slurm.conf", "sessiond/task-prolog", "ours"), "24.11", "", "slurm-task-prolog unknown slurm.conf:7"},
		{nil, "slurm 26.05.1", "", ""},
		{nil, "slurm 26.11.0", "", "slurm-version warn"},
	} {
		if report, err := soundSlurm.with(c.changes).examine(t, c.version, c.node); err != nil ||
			summary(report.Findings) != c.want {
			t.Errorf("%q: got %q, %v, want %q", c.changes, summary(report.Findings), err, c.want)
		}
	}
}

func TestConfigurationThatCannotBeCheckedIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"Include ./slurm.conf": "nodes.conf:1: ", "NodeName=a\u00a0Gres=gpu": "no-break space",
		"NodeName=n[1-999999999]":                      "more than 131072 hosts",
		"NodeName=a\rNodeName=b\r":                     "Unix line endings",
		strings.Repeat("NodeName=n[1-99999]\n", 10000): "nodes.conf:6: the lists up to here",
	} {
		if _, err := soundSlurm.with(files{"nodes.conf": text}).examine(t, "", ""); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
	if _, err := soundSlurm.examine(t, "", "gpu9"); err == nil ||
		!strings.Contains(err.Error(), "has no NodeName=gpu9") {
		t.Errorf("got %v", err)
	}
}

func FuzzExamine(f *testing.F) {
	f.Add(soundSlurm["nodes.conf"], soundSlurm["gres.conf"], "Include a\nUsePAM yes")
	f.Fuzz(func(t *testing.T, nodes, gres, sshd string) {
		report, _ := soundSlurm.with(files{"nodes.conf": nodes, "gres.conf": gres, "cgroup.conf": nodes}).examine(t,
			"19.05", "")
		if got := summary(append(report.Findings,
			checkUsePAM(files{"etc/ssh/sshd_config": sshd}.root())...)); strings.Contains(got, "without a fix") {
			t.Error(got)
		}
	})
}
