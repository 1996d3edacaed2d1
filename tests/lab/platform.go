package lab

import (
	"cmp"
	"os"
)

// Platform is what a machine runs, and how.
type Platform struct {
	Suite   string // a Debian code name
	Native  bool   // a box on the host's kernel, in place of a QEMU guest
	Broker  bool   // dbus-broker in place of dbus-daemon
	HidePID bool   // /proc is mounted with hidepid=2

	HostDriver bool // a box has the host's NVIDIA driver in place of stand-ins

	Layer Layer // only a box can have one

	// Only a guest can have these.
	CgroupV1 bool
	SELinux  bool   // enforcing, with Debian's policy
	Memory   string // as QEMU reads it; 2G unless set
}

// Layer is a program that few tests need, installed over the tree.
type Layer string

// Docker has dockerd and compose, JupyterHub the hub with its proxy and a notebook server, Ansible has ansible-core,
// and Prometheus has promtool.
const (
	Docker     Layer = "docker"
	JupyterHub Layer = "jupyterhub"
	Ansible    Layer = "ansible"
	Prometheus Layer = "prometheus"
)

// PlatformFromEnv reads LAB_SUITE, LAB_CGROUP, LAB_BUS, LAB_HIDEPID, LAB_SELINUX, LAB_DRIVER and LAB_BACKEND.
// The default is Debian 12 with cgroup v2, in a box if this host allows one.
func PlatformFromEnv() Platform {
	p := Platform{
		Suite:      cmp.Or(os.Getenv("LAB_SUITE"), "bookworm"),
		Broker:     os.Getenv("LAB_BUS") == "broker",
		HidePID:    os.Getenv("LAB_HIDEPID") == "2",
		HostDriver: os.Getenv("LAB_DRIVER") == "host",
		CgroupV1:   os.Getenv("LAB_CGROUP") == "v1",
		SELinux:    os.Getenv("LAB_SELINUX") == "enforcing",
	}
	backend := os.Getenv("LAB_BACKEND")
	p.Native = p.HostDriver || backend == "native" || backend != "qemu" && !p.CgroupV1 && !p.SELinux && boxesAllowed()
	return p
}

// MakeDockerImage is a command that makes the image "lab", of busybox and try-open, in a box that has Docker.
const MakeDockerImage = `mkdir -p image/bin && cp /bin/busybox /usr/local/bin/try-open image/bin &&
	for tool in sh cat sleep true md5sum; do ln -s busybox image/bin/$tool; done &&
	tar -C image -c . | docker import - lab`
