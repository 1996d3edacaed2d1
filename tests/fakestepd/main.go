// Command fakestepd plays the slurmstepd of an extern step, for Slurm versions that Debian does not
// ship and for faults that a real one cannot be made to show on cue. Its cgroups, device filter and
// namespaces are real. It follows src/slurmd/slurmstepd/req.c of Slurm 25.11 and 26.05.
package main

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"log"
	"net"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
)

var (
	jobID      = flag.Int("job", 0, "the job's number")
	version    = flag.Int("version", 44, "the protocol version's high byte")
	cgroupName = flag.String("cgroup", "", "the job's cgroup, if not job_N")
	namespaces = flag.Bool("namespaces", false, "give the job mount, PID and user namespaces")
	fault      = flag.String("fault", "", "how to misbehave")
	listenAs   = flag.Int("listen-as", 0, "the user that clients see")
)

const (
	owner = 1000

	starting, running, cancelled = 1, 2, 3
)

type stepd struct {
	job         job
	connections int
	adopted     bool
}

func main() {
	flag.Parse()
	s := stepd{job: newJob()}
	listener := listen(fmt.Sprintf("/var/spool/slurmd/lab_%d.4294967292", *jobID))
	must(daemon.SdNotify(false, daemon.SdNotifyReady))
	for {
		conn := must(listener.Accept()).(*net.UnixConn)
		s.connections++
		s.serve(conn)
		_ = conn.Close()
	}
}

// listen makes the socket as root. Clients see the user who last called listen(2) on it.
func listen(path string) net.Listener {
	listener := must(new(net.ListenConfig).Listen(context.Background(), "unix", path))
	check(syscall.Seteuid(*listenAs))
	check(must(listener.(*net.UnixListener).SyscallConn()).Control(func(fd uintptr) { check(unix.Listen(int(fd), 8)) }))
	check(syscall.Seteuid(0))
	return listener
}

func (s *stepd) serve(conn *net.UnixConn) {
	var word int32
	read := func() bool { return binary.Read(conn, binary.NativeEndian, &word) == nil }
	write := func(words ...int32) { _ = binary.Write(conn, binary.NativeEndian, words) } // the next read fails too
	if !read() {
		return
	}
	write(int32(*version) << 8)
	for read() {
		switch word {
		case 5:
			write(s.state())
		case 20:
			write(s.owner())
		case 22:
			if !read() || *fault == "hangs-up-on-adopt" {
				return
			}
			if s.adopted = true; *fault != "claims-to-adopt" {
				s.job.add(int(word))
			}
			if *fault != "silent-after-adopt" {
				write(0)
			}
		case 23:
			write(0, 0)
		case 28:
			write(int32(len(s.job.namespaces)))
			for _, namespace := range s.job.namespaces {
				write(namespace.kind)
				_, _, _ = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(int(namespace.file.Fd())), nil)
			}
		} // 26 gets no answer
	}
}

func (s *stepd) state() int32 {
	switch {
	case *fault == "starting":
		return starting
	case *fault == "ending",
		*fault == "ends-after-adopt" && s.adopted,
		*fault == "ending-on-second-connection" && s.connections > 1:
		return cancelled
	}
	return running
}

func (s *stepd) owner() int32 {
	if *fault == "other-owner-on-second-connection" && s.connections > 1 {
		return owner + 1
	}
	return owner
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
