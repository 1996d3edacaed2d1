package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// withEveryNode is all that --privileged does about devices. Docker before 23 cannot start a privileged container
// in a box, which lacks some capabilities.
const withEveryNode = "--network none -v /dev:/dev --device-cgroup-rule 'c *:* rwm' --cap-add SYS_ADMIN"

func inDockerLab(t *testing.T) {
	t.Helper()
	inBareBox(t, lab.Docker)
	install(t)
	root(t).run(lab.MakeDockerImage)
	root(t).run("echo 'ALL ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/lab")
}

// startContainer runs a container that stays.
func (s shell) startContainer(prefix, name, flags string) {
	s.t.Helper()
	s.run("%s docker run -d --init --name %s %s %s lab sleep 1h", prefix, name, withEveryNode, flags)
}

func wantContainerOpens(t *testing.T, name string, want []string) {
	t.Helper()
	wantOpened(t, root(t).run("docker exec %s try-open", name), want)
}

func awaitContainerOpens(t *testing.T, name string, want []string) {
	t.Helper()
	eventually(t, func() error { return checkOpened(root(t).await("docker exec %s try-open", name), want) })
}

func whyContainer(name string) string {
	return fmt.Sprintf("sessiond why $(docker inspect -f '{{.State.Pid}}' %s) | tr -s ' \n' ' '", name)
}

func TestContainersFollowTheirUsersBookings(t *testing.T) {
	inDockerLab(t)
	takeBookings(t, "exempt.users = ['admin']")
	alice, bob, admin := login(t, "alice"), login(t, "bob"), login(t, "admin")
	alice.startContainer("", "older", "")
	wantText(t, root(t).run("sessiond enable; sessiond doctor || true"),
		"note: Docker is installed", "fix: sudo sessiond enable --docker")
	recipe := strings.TrimPrefix(example(t, "docs/containers.md", "Docker", "sh"), "sudo ")
	wantText(t, root(t).run("%s", recipe), "did not create 1 of the running containers")
	wantContainerOpens(t, "older", allNodes)
	wantText(t, root(t).run("%s", whyContainer("older")), "has no owner")

	alice.startContainer("", "plain", "--restart always")
	alice.startContainer("sudo", "sudo", "")
	bob.startContainer("", "bobs", "")
	admin.startContainer("", "admins", "")
	wantContainerOpens(t, "plain", noNodes)
	wantContainerOpens(t, "admins", allNodes)
	const once = "docker run --rm " + withEveryNode + " lab try-open"
	wantOpened(t, root(t).run(once), allNodes)
	wantOpened(t, root(t).run("systemd-run --quiet --pipe "+once), allNodes)
	admin.run("docker create --cgroup-parent other.slice lab true")
	bob.fails(1, "docker create --cgroup-parent system.slice lab true", "Leave out --cgroup-parent")
	wantText(t, alice.run("docker create --gpus all lab true 2>&1"), "you have no GPU now", "sessiond book")

	alice.run("sessiond book --gpu-ids 1,3")
	wantContainerOpens(t, "plain", gpuNodes(1, 3))
	wantContainerOpens(t, "sudo", gpuNodes(1, 3))
	wantContainerOpens(t, "bobs", noNodes)
	wantText(t, alice.run("%s", whyContainer("sudo")), "in alice's container", "alice has booking 1")
	wantEqual(t, "GPUs for --gpus 2",
		alice.run("docker inspect -f '{{(index .HostConfig.DeviceRequests 0).DeviceIDs}}' "+
			"$(docker create --network none --gpus 2 lab true)"),
		"[GPU-5ab5717e-0000-4000-8000-000000000001 GPU-5ab5717e-0000-4000-8000-000000000003]")
	alice.fails(1, "docker create --gpus 3 lab true", "more GPUs (3) than you have: you have GPUs 1,3")
	bob.fails(1, "docker create --gpus device=1 lab true", "GPU 1 is not yours", "sessiond book")
	if _, err := root(t).Run("docker run --rm --privileged lab true"); err == nil {
		wantOpened(t, alice.run("docker run --rm --privileged -v /dev:/dev lab try-open"), gpuNodes(1, 3))
	} else {
		t.Log("this Docker cannot start a privileged container in a box")
	}
	// The user's rule must not replace Docker's own, which is narrower.
	alice.run("docker run -d --name narrow --network none -v /dev:/dev lab sleep 1h; sessiond release --gpu-ids 3")
	wantContainerOpens(t, "narrow", noNodes)
	wantContainerOpens(t, "plain", gpuNodes(1))
	root(t).run("docker kill narrow")

	// Debian 11's Compose needs the version.
	alice.run(`printf '%%s\n' 'version: "2.4"' 'services:' ' job: {image: lab, command: try-open, network_mode: none,' \
		'  volumes: ["/dev:/dev"], device_cgroup_rules: ["c *:* rwm"]}' >compose.yaml`)
	wantOpened(t, alice.run("docker-compose -f compose.yaml run --rm -T job 2>compose.log"), gpuNodes(1))

	const inRun = "docker run -d --init --name left " + withEveryNode + " lab sleep 1h; docker exec left try-open"
	wantOpened(t, alice.run(`sessiond run --gpu-ids 2 -- sh -c "%s"`, inRun), gpuNodes(2))
	awaitContainerOpens(t, "left", gpuNodes(1))

	root(t).run("systemctl stop sessiond")
	wantOpened(t, alice.run(once), gpuNodes(1))
	wantOpened(t, bob.run(once), noNodes)
	root(t).run("systemctl start sessiond")

	alice.run("sessiond release; docker restart -t 0 plain")
	wantContainerOpens(t, "plain", noNodes)
	alice.run("sessiond book --gpu-ids 0")
	if err := machine(t).Reboot(t.Context()); err != nil {
		t.Fatal(err)
	}
	awaitContainerOpens(t, "plain", gpuNodes(0))
	wantOpened(t, login(t, "bob").run(once), noNodes)
}

func TestContainersHaveTheirJobsGPUsUntilItEnds(t *testing.T) {
	inDockerLab(t)
	root(t).run("sessiond enable --docker")
	alice := login(t, "alice")
	const once = "docker run --rm " + withEveryNode + " lab try-open"
	wantOpened(t, alice.run(once), noNodes)
	wantOpened(t, alice.run("srun sudo "+once), noNodes)
	alice.fails(1, "srun docker create --gpus 1 lab true", "you have no GPU", "srun --gres=gpu:1")

	j := submit(t, "alice", "--gres=gpu:2")
	adopted := login(t, "alice")
	adopted.startContainer("sudo", "training", "--restart always")
	wantContainerOpens(t, "training", j.nodes)
	wantText(t, alice.run("%s", whyContainer("training")), "in alice's container", "created in job "+j.id+", and has")
	root(t).run("systemctl daemon-reload; systemctl restart sessiond")
	wantContainerOpens(t, "training", j.nodes)

	cancel(t, j.id)
	awaitContainerOpens(t, "training", noNodes)
	root(t).run("systemctl daemon-reload; docker restart -t 0 training")
	wantContainerOpens(t, "training", noNodes)
	wantText(t, alice.run("%s", whyContainer("training")), "which has ended")

	root(t).run("sessiond disable")
	wantContainerOpens(t, "training", allNodes)
	wantEqual(t, "what is left", root(t).run("find /etc/systemd /run/systemd/system.control -name '*sessiond*'"), "")
}

func TestDockerWorksAsBeforeThroughTheFront(t *testing.T) {
	inDockerLab(t)
	const access = "stat -c '%U %G %a' /run/docker.sock"
	const once = "docker run --rm " + withEveryNode + " lab try-open"
	before := root(t).run("%s", access)
	root(t).run("sessiond enable --docker")
	wantEqual(t, "the socket's access", root(t).run("%s", access), before)
	alice := login(t, "alice")
	login(t, "carol").fails(1, "docker ps", "permission denied")

	alice.run("head -c 30M /dev/urandom >large")
	sum := alice.run("md5sum <large")
	wantEqual(t, "piped input", alice.run("docker run -i --rm --network none lab md5sum <large"), sum)
	alice.startContainer("", "kept", "")
	alice.run("docker cp large kept:/")
	wantEqual(t, "an upload", alice.run("docker exec kept md5sum /large")[:32], sum[:32])
	wantEqual(t, "exec's input", alice.run("docker exec -i kept md5sum <large"), sum)
	alice.fails(7, "docker run --name said --network none lab sh -c 'echo hello; exit 7'", "hello")
	wantEqual(t, "logs", alice.run("docker logs said"), "hello")
	alice.run("mkdir app; printf '%%s\\n' 'FROM lab' 'RUN echo built >/note' >app/Dockerfile")
	alice.run("docker build -q --network none -t app app")
	wantEqual(t, "a build", alice.run("docker run --rm --network none app cat /note"), "built")
	alice.run("docker events --since 0 --filter container=said >events 2>&1 & echo $! >events.pid")
	alice.await("grep 'container die' events && kill $(cat events.pid)")

	// An attached container is not cut off by an upgrade, nor by disable.
	alice.run("mkfifo in; (docker run -i --rm --network none lab cat <>in >out 2>&1 &)")
	for _, step := range []string{"true", "systemctl restart sessiond-docker.service", "sessiond disable"} {
		root(t).run("%s", step)
		alice.run("echo after %s >in; docker ps", step)
		alice.await("grep 'after %s' out", step)
	}
	wantEqual(t, "the socket's access", root(t).run("%s", access), before)
	wantContainerOpens(t, "kept", allNodes)
	root(t).run("docker kill $(docker ps -q)")
	root(t).await("! pgrep -f '[d]ocker-front'")

	root(t).run("sessiond enable --docker")
	alice = login(t, "alice")
	for _, step := range []string{
		"kill -KILL $(pgrep -f '[d]ocker-front serve')", "systemctl restart docker.service",
		"systemctl restart docker.socket", "systemctl stop docker.socket; systemctl start docker.service",
	} {
		root(t).run("systemctl reset-failed; %s", step)
		wantOpened(t, alice.run(once), noNodes)
	}

	root(t).run(`sed -i 's/{/{"exec-opts": ["native.cgroupdriver=cgroupfs"], /' /etc/docker/daemon.json`)
	root(t).run("systemctl reset-failed; systemctl restart docker")
	alice.fails(125, once, `cgroup driver "cgroupfs"`, "native.cgroupdriver=systemd")
	wantOpened(t, root(t).run(once), allNodes)
	if out, _ := root(t).Run("sessiond doctor"); !strings.Contains(out, "fail  docker:") {
		t.Errorf("doctor does not fail:\n%s", out)
	}
	root(t).run("sessiond enable --docker=false")
	root(t).fails(1, "sessiond enable --docker", "native.cgroupdriver=systemd", "Nothing was changed")
}

// docker.socket listens on the public path before the proxy can take it.
func TestNoClientPassesTheProxyWhileDockersSocketStarts(t *testing.T) {
	inDockerLab(t)
	root(t).run("sessiond enable --docker; mkdir -p /run/systemd/system/docker.socket.d")
	writeFile(t, "/run/systemd/system/docker.socket.d/00-pause.conf",
		"[Socket]\nExecStartPost=/bin/sh -c 'touch /run/paused; until [ -e /run/resume ]; do sleep 0.02; done'\n")
	// Unlike the docker command, this client asks on its first connection.
	writeFile(t, "/usr/local/lib/create.pl", `use IO::Socket::UNIX;
		$| = 1;
		my $docker = IO::Socket::UNIX->new(Peer => "/run/docker.sock") or die $!;
		my $body = '{"Image": "lab", "Cmd": ["true"]}';
		print $docker "POST /containers/create HTTP/1.0\r\nContent-Type: application/json\r\n",
			"Content-Length: ", length $body, "\r\n\r\n", $body;
		print "sent\n";
		print <$docker>, "ended\n";`)
	const parents = "docker ps -aq | xargs -r docker inspect -f 'in {{.HostConfig.CgroupParent}}'"
	alice := login(t, "alice")

	root(t).run("systemctl daemon-reload; systemctl restart --no-block docker.socket")
	root(t).await("test -e /run/paused")
	alice.run("perl /usr/local/lib/create.pl >out 2>&1 &")
	alice.await("grep sent out")
	root(t).run("touch /run/resume")
	alice.await("grep ended out")
	wantEqual(t, "containers from the early client", root(t).await(parents), "")

	alice.run("perl /usr/local/lib/create.pl")
	wantEqual(t, "containers from a later client", root(t).run(parents), alice.run("echo in user-$(id -u).slice"))

	root(t).run("rm -r /etc/systemd/system/docker.socket.d")
	wantText(t, root(t).run("sessiond doctor || true"), "a drop-in of docker.socket is missing")
	root(t).fails(1, "sessiond enable --docker --check", "sessiond-docker.socket")
	root(t).run("sessiond enable --docker && sessiond enable --docker --check")

	// A proxy that cannot start must not take Docker with it.
	root(t).run("systemctl mask --runtime --now sessiond-docker.socket; systemctl restart docker.socket; docker ps")
	root(t).fails(1, "sessiond doctor", "the proxy is not on Docker's socket")
}
