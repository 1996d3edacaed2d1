package holders

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestContainerIsJudgedAsItsOwners(t *testing.T) {
	scope, f := "docker-"+containerID+".scope", killing()
	for name, c := range map[string]struct {
		cgroup    string
		index     uint32
		owner     api.UID
		standing  api.Standing
		condemned bool
	}{
		"on its user's booking": {inLogin(ann, scope), 0, ann, api.Owner, false},
		"of a run":              {inLogin(ann, "user-1000-run2.slice/"+scope), 0, ann, api.Owner, false},
		"after the booking":     {inLogin(bo, scope), 1, bo, api.Overrun, true},
		"on another's booking":  {inLogin(bo, scope), 0, bo, api.Stray, true},
		"after its job":         {"/sessiond.slice/sessiond-job-1001_9_gpus.3.slice/" + scope, 3, bo, api.Stray, true},
		"of an exempt user":     {"/sessiond.slice/sessiond-exempt-1002.slice/" + scope, 3, admin, api.Exempted, false},
		"with no owner":         {"/system.slice/" + scope, 0, 0, api.Container, false},
	} {
		v := Judge([]Process{holder(0, c.cgroup, c.index).asOwners()}, f)[0] // root inside
		if v.UID != c.owner || v.Standing != c.standing || v.Condemned() != c.condemned ||
			!strings.Contains(v.Phrase(), containerID[:12]) {
			t.Errorf("%s: got %+v", name, v)
		}
	}
}

func TestAssignedServiceAndItsContainersAreSpared(t *testing.T) {
	f := killing()
	f.Cards[3].Bus, f.Policy.Services = "0000:3b:00.0", map[string][]string{"llm.service": {"3B:00.0"}}
	for _, p := range []Process{holder(bo, "/system.slice/llm.service", 3), holder(0, "/docker/"+containerID, 3)} {
		if v := Judge([]Process{p}, f)[0]; v.Condemned() {
			t.Errorf("got %+v", v)
		}
	}
}
