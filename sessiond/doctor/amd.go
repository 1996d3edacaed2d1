package doctor

import (
	"context"
	"fmt"
	"io/fs"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/amdgpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// amdChecks is empty on a machine without AMD GPUs, or with only an integrated one.
func (m machine) amdChecks(ctx context.Context) []check {
	survey, _ := gpu.Vendors{api.AMD}.TakeSurvey(m.root) // the daemon reports that
	count := len(survey.Addresses())
	switch text, _ := policy.Read(policy.File); { // the "policy" check reports that
	case count == 0:
		return nil
	case m.policy.GPUs.AMD:
		return []check{{"amd", "the AMD GPUs are managed, and ROCm's device files are there",
			func() []Finding { return m.checkROCm(ctx) }}}
	case policy.Text(text).Sets("gpus.amd"):
		return []check{{"amd", "the policy has gpus.amd = false, so the AMD GPUs are open to everyone",
			func() []Finding { return nil }}}
	}
	return []check{{"amd", "", func() []Finding {
		return found(Warn, api.Source{File: policy.File},
			`to manage them: "sudo sessiond enable --amd". To leave them open: "sudo sessiond enable --amd=false"`,
			"every user can open this machine's AMD GPUs (%d), without a job or a booking", count)
	}}}
}

// checkROCm looks at the file permissions, which keep out even a user whom the device rule lets in.
func (m machine) checkROCm(ctx context.Context) []Finding {
	files := []string{amdgpu.KFDPath}
	for _, card := range gpu.MadeBy(api.AMD, m.inventory.Cards) {
		files = append(files, card.Path())
	}
	var groups []string
	for _, file := range files {
		info, err := fs.Stat(m.root, file[1:])
		if err != nil {
			return found(Warn, api.Source{File: file},
				"see what the driver says in: sudo dmesg | grep -e amdgpu -e kfd",
				"%s is missing, and ROCm needs it", file)
		}
		stat, _ := info.Sys().(*syscall.Stat_t)
		switch {
		case info.Mode()&0o006 == 0o006 || stat == nil:
		case info.Mode()&0o060 != 0o060 || stat.Gid == 0:
			return found(Fail, api.Source{File: file}, openToAll,
				"the file permissions of %s keep users out, even with a job or a booking", file)
		default:
			// The group may have no name.
			entry, _ := exec.CommandContext(ctx, "getent", "group", fmt.Sprint(stat.Gid)).Output()
			name, rest, _ := strings.Cut(strings.TrimSpace(string(entry)), ":")
			if strings.HasSuffix(rest, ":") {
				return found(Warn, api.Source{File: file}, "sudo usermod -aG "+name+" USER; or "+openToAll,
					"only the group %s may open %s, and it lists no members", name, file)
			}
			if name != "" && !slices.Contains(groups, name) {
				groups = append(groups, name)
			}
		}
	}
	if groups == nil {
		return nil
	}
	return found(Pass, api.Source{}, "", "the AMD GPUs are managed; to use one, a user must also be in the group %s",
		strings.Join(groups, " and "))
}

const openToAll = `give /dev/kfd and /dev/dri/renderD* MODE="0666" in a udev rule, ` +
	`since gpu-sessiond still decides who may open a GPU`
