package front

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// amended is the body that dockerd gets from a user who has GPUs 1 and 2 of 3, or the refusal.
func amended(t *testing.T, body string) string {
	var cards []gpu.Card
	for i, uuid := range []string{"GPU-aaaa", "GPU-bbbb", ""} {
		cards = append(cards, gpu.Card{GPU: api.GPU{
			Index: i, UUID: uuid, Bus: fmt.Sprintf("0000:0%d:00.0", i),
			Device: api.Device{Major: 195, Minor: uint32(2 - i)},
		}})
	}
	return amendedFor(t, share{all: cards, own: cards[1:]}, body)
}

// amendedFor has any warning before the body.
func amendedFor(t *testing.T, s share, body string) string {
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/containers/create", strings.NewReader(body))
	warning, err := amend(r, 1, func(_ context.Context, _ int, c *creation) (string, error) {
		c.parent += "p"
		return s.hold(c)
	})
	if err != nil {
		return err.Error()
	}
	text, _ := io.ReadAll(r.Body)
	return warning + string(text)
}

func TestCreateKeepsWhatItDoesNotKnow(t *testing.T) {
	for body, want := range map[string]string{
		`{}`:                  `{"HostConfig":{"CgroupParent":"p"}}`,
		`{"HostConfig":null}`: `{"HostConfig":{"CgroupParent":"p"}}`,
		`{"New":[9007199254740993],"hostconfig":{"cgroupparent":"x","New":1.0}}`: `{"HostConfig":` +
			`{"CgroupParent":"xp","New":1.0},"New":[9007199254740993]}`,
		`null`:                             "is not a JSON object",
		`{"HostConfig":7}`:                 "HostConfig cannot be read",
		strings.Repeat(" ", 17<<20) + `{}`: "over the limit of 16 MiB",
	} {
		if got := amended(t, body); !strings.Contains(got, want) {
			t.Errorf("%.80s: got %s, want %s", body, got, want)
		}
	}
}

func TestRequestsForGPUsAreHeldToTheCallers(t *testing.T) {
	const notYours = "GPU 0 is not yours: you have GPUs 1,2"
	for request, want := range map[string]string{
		`"Capabilities":[["gpu"]],"Count":2,"New":1`:         `"Count":0,"DeviceIDs":["GPU-bbbb","2"],"New":1}`,
		`"Capabilities":[["gpu"]],"Count":-1`:                `"Count":-1}`,
		`"Capabilities":[["gpu"]],"Count":3`:                 "asks for more GPUs (3) than you have",
		`"Capabilities":[["gpu"]],"Driver":"amd","Count":3`:  `"Count":3`,
		`"Driver":"nvidia","DeviceIDs":["1","2:0"]`:          `"DeviceIDs":["1","2:0"]`,
		`"Driver":"nvidia","DeviceIDs":["0000:01:00.0"]`:     `"DeviceIDs":["0000:01:00.0"]`,
		`"Driver":"nvidia","DeviceIDs":["1","0"]`:            notYours,
		`"Driver":"nvidia","DeviceIDs":["0:1"]`:              notYours,
		`"Driver":"nvidia","DeviceIDs":["gpu-AA"]`:           notYours,
		`"Driver":"nvidia","DeviceIDs":["00000000:00:00.0"]`: notYours,
		`"Driver":"cdi","DeviceIDs":["nvidia.com/gpu=0"]`:    notYours,
		`"Driver":"cdi","DeviceIDs":["vendor.com/nic=0"]`:    "nic=0",
	} {
		if got := amended(t, `{"HostConfig":{"DeviceRequests":[{`+request+`}]}}`); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", request, got, want)
		}
	}
	got := amended(t, `{"HostConfig":{"Devices":[{"PathOnHost":"/dev/nvidia2"}]}}`)
	if !strings.Contains(got, notYours) {
		t.Errorf("another's node: got %s", got)
	}
}

func TestRequestsForMIGInstances(t *testing.T) {
	all := []gpu.Card{{GPU: api.GPU{UUID: "GPU-aaaa", Bus: "0000:00:00.0"}}}
	for i, uuid := range []string{"MIG-2222", "MIG-3333", "", "MIG-5555"} {
		card := 1 + i/3*8
		all = append(all, gpu.Card{GPU: api.GPU{
			Index: 2 + i, UUID: uuid, Bus: fmt.Sprintf("0000:0%d:00.0", card), Part: api.Part{
				Name: fmt.Sprintf("gi%d/ci0", 7+i), Number: i % 3, Card: card, CardUUID: fmt.Sprint("GPU-bbb", card),
			},
		}})
	}
	const cdi = `"Driver":"cdi","DeviceIDs":["nvidia.com/gpu=%s"]`
	for request, want := range map[string]string{
		`"Count":2`:                        `"DeviceIDs":["MIG-3333","1:2"]`,
		`"DeviceIDs":["3","4"]`:            `"DeviceIDs":["MIG-3333","1:2"]`,
		`"DeviceIDs":["1:1","mig-33","1"]`: `"DeviceIDs":["1:1","mig-33","1"]`,
		`"DeviceIDs":["MIG-GPU-bbb1/8/0"]`: `"DeviceIDs":["MIG-GPU-bbb1/8/0"]`,
		`"DeviceIDs":["3","2"]`:            "GPU 2 is not yours: you have GPUs 3,4",
		`"DeviceIDs":["1:0"]`:              "GPU 2 is not yours",
		`"DeviceIDs":["MIG-2222"]`:         "GPU 2 is not yours",
		`"DeviceIDs":["MIG-GPU-bbb1/7/0"]`: "GPU 2 is not yours",
		`"DeviceIDs":["9"]`:                "GPU 5 is not yours",
		`"DeviceIDs":["GPU-bbb9"]`:         "GPU 5 is not yours",
		fmt.Sprintf(cdi, "1:0"):            "GPU 2 is not yours",
		fmt.Sprintf(cdi, "1:1"):            `"DeviceIDs":["nvidia.com/gpu=1:1"]`,
	} {
		body := `{"HostConfig":{"DeviceRequests":[{"Capabilities":[["gpu"]],` + request + `}]}}`
		if got := amendedFor(t, share{all: all, own: all[2:4]}, body); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", request, got, want)
		}
	}
}

func TestRequestsForAMDGPUs(t *testing.T) {
	nvidia := gpu.Card{GPU: api.GPU{Vendor: api.NVIDIA, UUID: "GPU-aaaa"}}
	amd := func(index int) gpu.Card {
		render := api.Device{Major: gpu.DRMMajor, Minor: uint32(128 + index)}
		return gpu.Card{GPU: api.GPU{Vendor: api.AMD, Index: index, Device: render}}
	}
	only, both := []gpu.Card{amd(1), amd(2)}, []gpu.Card{nvidia, amd(1), amd(2)}
	const gpus, device = `"DeviceRequests":[{"Capabilities":[["gpu"]],"Count":%s}]`, `"Devices":[{"PathOnHost":%q}]`
	for _, c := range []struct {
		all, own          []gpu.Card
		form, value, want string
	}{
		{only, only[1:], gpus, "1", `"Count":-1`},
		{only, only[1:], gpus, "2", "than you have: you have AMD GPU 2"},
		{only, nil, gpus, "-1", "you have no AMD GPU now"},
		{both, only, gpus, "1", "than you have: you have no NVIDIA GPU"},
		{both, []gpu.Card{amd(1), nvidia}, gpus, "1", `"DeviceIDs":["GPU-aaaa"]`},
		{both, only, gpus, `2,"Driver":"amd"`, `"Count":-1`},
		{both, both[:1], device, "/dev/kfd", "you have no AMD GPU now"},
		{both, only[1:], device, "/dev/dri/renderD129", `GPU 1 is not yours: you have GPU 2. To give the container ` +
			`all of your GPUs, use "--device /dev/kfd --device /dev/dri"`},
		{both, only[1:], device, "/dev/dri/renderD130", "CgroupParent"},
	} {
		request := fmt.Sprintf(c.form, c.value)
		got := amendedFor(t, share{all: c.all, own: c.own}, `{"HostConfig":{`+request+`}}`)
		if !strings.Contains(got, c.want) {
			t.Errorf("%s, with %d of %d: got %s, want %s", request, len(c.own), len(c.all), got, c.want)
		}
	}
}

func TestWhereEachCallersContainersGo(t *testing.T) {
	const ann, admin = 1000, 1001
	p, docker := policy.Default(), "/docker-"+strings.Repeat("ab", 32)+".scope"
	p.Login.ConfineUnits, p.Exempt.Units = []string{"hub.service"}, []string{"ci-*.service"}
	for _, c := range []struct {
		cgroup      string
		user        api.UID
		slice, ends string
	}{
		{"/user.slice/user-1000.slice/session-1.scope", ann, "user-1000.slice", ""},
		{"/user.slice/user-1001.slice/session-1.scope", admin, "sessiond-exempt-1001.slice", ""},
		{"/user.slice/user-0.slice/session-1.scope", 0, "", ""},
		{"/user.slice/user-1001.slice/sessiond-run-7-A.scope", admin, "user-1001-run7.slice", "sessiond-run-7-A.scope"},
		{"/user.slice/user-1000.slice/user-1000-run7.slice" + docker, ann, "user-1000-run7.slice", ""},
		{"/system.slice/slurmstepd.scope/job_5/step_0/user/task_0", ann, "sessiond-job-1000_0_.slice", "/job_5"},
		{"/system.slice/slurmd.service", 0, "", ""},
		{"/system.slice/tailscaled.service", ann, "user-1000.slice", ""},
		{"/system.slice/hub.service", 0, "sessiond-job-0_0_.slice", ""},
		{"/system.slice/ci-1.service", ann, "", ""},
		{"/system.slice" + docker, 0, "", ""},
	} {
		from, got := caller{place: process.Place{Unit: c.cgroup}, user: c.user}, ""
		origin, placed := from.origin(p, func(uid api.UID) bool { return uid == admin })
		if placed {
			got = origin.Slice()
		}
		ends := from.lifetime(origin)
		if got != c.slice || !strings.HasSuffix(ends, c.ends) || ends != "" && c.ends == "" {
			t.Errorf("%s: got %q until the end of %q", c.cgroup, got, ends)
		}
	}
}
