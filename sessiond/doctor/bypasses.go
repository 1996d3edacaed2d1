package doctor

import (
	"context"
	"io/fs"
	"os/exec"
	"regexp"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

var (
	nodeOption = regexp.MustCompile(
		`NVreg_DeviceFile(?:Mode|UID|GID)|KERNEL=="nvidia.*MODE|ch(?:mod|own)\b.*/dev/nvidia`)
	visibleName    = "(" + strings.Join(gpu.VisibilityVariables(), "|") + ")"
	visibleDevices = regexp.MustCompile(`^(?:.*[;&|{] *)?(?:export +|declare -\w+ +)?` +
		visibleName + `(?:=|\s+(?:DEFAULT|OVERRIDE)=)|^setenv +` + visibleName + `\b`)
	dockerGroup = regexp.MustCompile(`^docker:`)
)

func checkNodes(root fs.FS) []Finding {
	var closed []string
	for _, pattern := range []string{"dev/nvidia[0-9]*", "dev/nvidiactl", "dev/nvidia-uvm*"} {
		nodes, _ := fs.Glob(root, pattern) // fails only for a bad pattern
		for _, node := range nodes {
			if info, err := fs.Stat(root, node); err == nil && info.Mode()&0o006 != 0o006 {
				closed = append(closed, "/"+node)
			}
		}
	}
	if closed == nil {
		return nil
	}
	list := strings.Join(closed, " ")
	at, fix := api.Source{File: closed[0]}, "sudo chmod 666 "+list
	causes, _ := grep(root, nodeOption, "/etc/modprobe.d/*.conf", "/etc/udev/rules.d/*.rules", "/etc/rc.local")
	if causes != nil { // only a hint
		at, fix = causes[0].Source, "remove that setting, and run: "+fix
	}
	return found(Fail, at, fix, "the file permissions of %s keep some users out, even with a job or a booking", list)
}

func checkVisibleDevices(root fs.FS) (findings []Finding) {
	matches, err := grep(root, visibleDevices, "/etc/environment", "/etc/environment.d/*.conf",
		"/etc/security/pam_env.conf", "/etc/profile", "/etc/profile.d/*", "/etc/bash.bashrc", "/etc/bashrc")
	for _, m := range matches {
		findings = append(findings, found(Warn, m.Source, "remove that line",
			"%s is set for every login, and hides the GPUs of a job or a booking", m.groups[1]+m.groups[2])...)
	}
	if err != nil {
		return append(findings, unknown(err)...)
	}
	return findings
}

func (m machine) checkDockerGroup(ctx context.Context) []Finding {
	entry, _ := exec.CommandContext(ctx, "getent", "group", "docker").Output() // it fails where there is no such group
	var members []string
	list := string(entry[strings.LastIndex(string(entry), ":")+1:])
	for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == '\n' }) {
		uid, err := api.LookUpUser(ctx, name)
		if exempt, _ := m.policy.Exempt.Exempts(ctx, uid); err == nil && !exempt {
			members = append(members, name)
		}
	}
	if members == nil {
		return nil
	}
	var at api.Source
	if lines, _ := grep(m.root, dockerGroup, "/etc/group"); lines != nil { // or it is a directory's
		at = lines[0].Source
	}
	return found(Warn, at, "remove each from the group, as in: sudo gpasswd -d "+members[0]+" docker. "+
		"They can use rootless containers, which obey the GPU rules",
		"members of the docker group can become root, and so can open every GPU: %.200s", strings.Join(members, ", "))
}
