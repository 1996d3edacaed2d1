package container

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

var scope = "/docker-" + strings.Repeat("ab", 32) + ".scope"

// Docker stores these names with each container, so they can never change.
func TestSlicesNameTheirOrigins(t *testing.T) {
	for slice, want := range map[string]Origin{
		"user-1000.slice":                     {Kind: Login, UID: 1000},
		"user-1000-run7.slice":                {Kind: Run, UID: 1000, Run: 7},
		"sessiond-job-1000_17_gpus.0.2.slice": {Kind: Job, UID: 1000, Job: 17, GPUs: "gpus.0.2"},
		"sessiond-job-0_0_.slice":             {Kind: Job},
		"sessiond-exempt-1003.slice":          {Kind: Exempt, UID: 1003},
	} {
		if got, owned := At(process.Place{Unit: "/a.slice/" + slice + scope + "/inner"}); !owned || got != want {
			t.Errorf("%s: got %+v, %v", slice, got, owned)
		}
		if got := want.Slice(); got != slice {
			t.Errorf("got %s, want %s", got, slice)
		}
	}
}

func TestOtherCgroupsHaveNoOrigin(t *testing.T) {
	for _, cgroup := range []string{
		"/", scope, "/system.slice" + scope, "/user.slice/user-1000.slice/session-1.scope",
		"/user.slice/user-01000.slice" + scope, "/user.slice/user-1000.slice/user-1000-run7x.slice" + scope,
		"/user.slice/user-1000.slice/user@1000.service/sessiond-exempt-1000.slice" + scope,
	} {
		if got, owned := At(process.Place{Unit: cgroup}); owned {
			t.Errorf("%s: got %+v", cgroup, got)
		}
	}
}
