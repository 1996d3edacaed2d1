package holders

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

const ann, bo, admin, unknown, gdm api.UID = 1000, 1001, 1002, 1003, 112

var containerID = strings.Repeat("ab", 32)

// killing has GPU 0 booked by Ann, 1 pending for her after Bo's booking, 2 left over from that,
// 3 free, and 4 unmanaged.
func killing() Facts {
	f := Facts{
		Policy:     policy.Default(),
		AtSeat:     func(uid api.UID) bool { return uid == bo },
		JobMayHave: func(gpu.Card) bool { return false },
		Account: func(uid api.UID) Account {
			return Account{
				Name:   map[api.UID]string{gdm: "gdm"}[uid],
				Exempt: uid == 0 || uid == admin || uid == gdm,
				Known:  uid != unknown,
			}
		},
	}
	f.Policy.Strays.Action, f.Policy.Strays.Containers = policy.Kill, policy.Kill
	f.Policy.Exempt.Units = []string{"monitoring.slice", "lab-*.service"}
	var gpus []booking.GPU
	for i := range 5 {
		f.Cards = append(f.Cards, gpu.Card{GPU: api.GPU{
			Index: i, Bus: fmt.Sprint(i), Device: api.Device{Major: 195, Minor: uint32(i)}, Managed: i < 4,
		}})
		gpus = append(gpus, booking.GPUOf(f.Cards[i].GPU))
	}
	f.Calendar.Bookings = []booking.Booking{
		{ID: 2, UID: ann, State: api.Active, GPUs: gpus[:1]},
		{ID: 3, UID: ann, State: api.Pending, GPUs: gpus[1:2]},
	}
	f.Calendar.Leftovers = []booking.Leftover{
		{GPU: gpus[1], UID: bo, Booking: 1, Ended: time.Now()},
		{GPU: gpus[2], UID: bo, Booking: 1},
	}
	return f
}

func holder(uid api.UID, cgroup string, indexes ...uint32) Process {
	p := Process{UID: uid, Place: process.Place{Unit: cgroup}}
	for _, index := range indexes {
		p.Devices = append(p.Devices, api.Device{Major: 195, Minor: index})
	}
	return p
}

func inLogin(uid api.UID, below string) string {
	return fmt.Sprintf("/user.slice/user-%d.slice/%s", uid, below)
}

func TestWhoIsEndedAndWhoIsSpared(t *testing.T) {
	display := func(p Process) Process { p.Display = true; return p }
	for name, c := range map[string]struct {
		p    Process
		want string // each standing, with a ! where it is condemned
	}{
		"the owner": {holder(ann, inLogin(ann, "session-1.scope"), 0, 1), "owner owner"},
		"the owner's rootless container": {
			holder(165536, inLogin(ann, "user@1000.service/libpod-"+containerID+".scope"), 0), "owner",
		},
		"the owner, also on a free GPU":     {holder(ann, inLogin(ann, "session-1.scope"), 0, 3), "owner stray"},
		"a stray on a booked GPU":           {holder(bo, inLogin(bo, "session-1.scope"), 0), "stray!"},
		"a stray, also on an unmanaged GPU": {holder(bo, inLogin(bo, "session-1.scope"), 3, 4), "stray owner"},
		"an overrun that is in the way":     {holder(bo, inLogin(bo, "session-1.scope"), 1, 4), "overrun! owner"},
		"an overrun that is not":            {holder(bo, inLogin(bo, "session-1.scope"), 2), "overrun"},
		"root by sudo in a login":           {holder(0, inLogin(bo, "session-1.scope"), 1), "exempt"},
		"an exempt user":                    {holder(admin, inLogin(admin, "session-1.scope"), 0), "exempt"},
		"a user whom NSS has lost":          {holder(unknown, inLogin(unknown, "session-1.scope"), 3), "stray"},
		"a system service": {
			holder(108, "/system.slice/nvidia-persistenced.service", 0), "service",
		},
		"a user in a system service": {holder(bo, "/system.slice/jupyterhub.service", 3), "stray!"},
		"an exempt unit":             {holder(bo, "/system.slice/lab-x.service/sub", 3), "service"},
		"a user's own unit of an exempt name": {
			holder(bo, inLogin(bo, "user@1001.service/monitoring.slice/lab-x.service"), 3), "stray!",
		},
		"a display manager":            {holder(gdm, inLogin(gdm, "session-c1.scope"), 0), "service"},
		"the display server of a seat": {display(holder(bo, inLogin(bo, "session-2.scope"), 3)), "service"},
		"a card node held from afar":   {display(holder(ann, inLogin(ann, "session-2.scope"), 3)), "stray!"},
		"a container on a free GPU": {
			holder(0, "/system.slice/docker-"+containerID+".scope", 3), "container!",
		},
		"a container under cgroupfs": {holder(ann, "/docker/"+containerID, 3), "container!"},
		"a container under containerd's unit": {
			holder(0, "/system.slice/containerd.service/kubepods.slice:cri-containerd:"+containerID, 3), "container!",
		},
		"a container, also on a booked GPU": {
			holder(0, "/machine.slice/libpod-"+containerID+".scope/container", 0, 3), "container container",
		},
		"a container in an exempt slice": {
			holder(0, "/monitoring.slice/docker-"+containerID+".scope", 3), "service",
		},
		"a user's cgroup named as a container": {
			holder(bo, inLogin(bo, "user@1001.service/docker-"+containerID+".scope"), 3), "stray!",
		},
	} {
		var got []string
		for _, v := range Judge([]Process{c.p}, killing()) {
			got = append(got, string(v.Standing)+map[bool]string{true: "!"}[v.Condemned()])
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestWhatCannotBeToldIsNeitherEndedNorHandedOver(t *testing.T) {
	overrun := holder(bo, inLogin(bo, "session-1.scope"), 1)
	for name, doubt := range map[string]func(*Facts, *Process){
		"logind does not answer": func(f *Facts, p *Process) { f.SeatsUnknown, p.Display = true, true },
		"NSS does not answer":    func(f *Facts, _ *Process) { f.Account = func(api.UID) Account { return Account{} } },
		"only nvidiactl is left": func(_ *Facts, p *Process) { p.ControlOnly = true },
	} {
		f, p := killing(), overrun
		doubt(&f, &p)
		if v := Judge([]Process{p}, f)[0]; v.Condemned() || !v.InTheWay(ann) {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

func TestMPSServerIsSparedOnlyForItsClients(t *testing.T) {
	client := holder(bo, inLogin(bo, "session-1.scope"), 1)
	server, roots := client, holder(0, inLogin(0, "session-2.scope"), 1)
	server.MPSServer, roots.MPSServer = true, true
	for _, v := range Judge([]Process{server, client}, killing()) {
		if v.Condemned() {
			t.Errorf("with a client: %+v", v)
		}
	}
	if v := Judge([]Process{server}, killing())[0]; !v.Condemned() {
		t.Errorf("idle: %+v", v)
	}
	if v := Judge([]Process{roots}, killing())[0]; v.Condemned() || v.InTheWay(ann) {
		t.Errorf("root's: %+v", v)
	}
}

func TestControlNodeNeedsAReason(t *testing.T) {
	for uid, want := range map[api.UID]int{ann: 0, admin: 0, bo: 1} {
		p := holder(uid, inLogin(uid, "session-1.scope"))
		p.ControlOnly = true
		if got := Unexplained([]Process{p}, killing()); len(got) != want || Judge([]Process{p}, killing()) != nil {
			t.Errorf("user %d: got %+v", uid, got)
		}
	}
}

func TestByDefaultOnlyAnOverrunInTheWayIsEnded(t *testing.T) {
	f := killing()
	f.Policy = policy.Default()
	verdicts := Judge([]Process{
		holder(bo, inLogin(bo, "session-1.scope"), 0, 1, 2, 3),
		holder(0, "/system.slice/docker-"+containerID+".scope", 3),
	}, f)
	for _, v := range verdicts {
		if v.Condemned() != (v.GPU == 1) {
			t.Errorf("%+v", v)
		}
	}
}
