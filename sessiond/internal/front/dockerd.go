package front

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
)

// dockerd is the real one, behind a socket.
type dockerd struct {
	transport http.RoundTripper

	mu      sync.Mutex
	checked string // the start of docker.service whose cgroup driver has passed
}

func dialDockerd(socket string) *dockerd {
	return &dockerd{transport: &http.Transport{
		DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
}

// checkDriver says why Docker cannot put a container in a slice. The cgroupfs driver makes a parent's directory
// itself, and systemd puts no device filter on a slice that it has not started. On cgroup v1 a later booking
// would not reach a running container.
func (d *dockerd) checkDriver(ctx context.Context) error {
	// dockerd runs several programs to answer, so it is asked once for each of its starts.
	invocation, _ := os.Readlink("/run/systemd/units/invocation:docker.service") // without it, it is asked each time
	d.mu.Lock()
	defer d.mu.Unlock()
	if invocation != "" && invocation == d.checked {
		return nil
	}
	var info struct{ CgroupDriver, CgroupVersion string }
	if err := d.get(ctx, "/info", &info); err != nil {
		return noAnswer(err)
	}
	if info.CgroupVersion != "2" {
		return errOnCgroupV1
	}
	if info.CgroupDriver != "systemd" {
		return fmt.Errorf(`a container cannot be limited to its user's GPUs, because Docker uses the cgroup `+
			`driver %q. The administrator must put "exec-opts": ["native.cgroupdriver=systemd"] in `+
			`/etc/docker/daemon.json, and restart Docker`, info.CgroupDriver)
	}
	d.checked = invocation
	return nil
}

var errOnCgroupV1 = errors.New("a container can be limited to its user's GPUs only with cgroup v2 and Docker 20.10 " +
	"or later. To get cgroup v2, the administrator must boot with systemd.unified_cgroup_hierarchy=1")

func noAnswer(err error) error {
	return fmt.Errorf("dockerd does not answer (%w). To see why: systemctl status docker", err)
}

func (d *dockerd) get(ctx context.Context, path string, answer any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://docker"+path, nil)
	if err != nil {
		return err
	}
	response, err := d.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

// CheckDriver says why the Docker on this machine cannot have the front.
func CheckDriver(ctx context.Context) error { return dialDockerd(PublicSocket).checkDriver(ctx) }
