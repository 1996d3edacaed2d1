package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/containerd/cgroups/v3"
	"golang.org/x/sys/unix"
)

// job is the cgroups and namespaces of a job that was given /dev/nvidia1.
type job struct {
	extern     string
	namespaces []namespace
}

type namespace struct {
	kind int32
	file *os.File
}

func newJob() (j job) {
	if cgroups.Mode() != cgroups.Unified {
		return j
	}
	_, own, err := cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	check(err)
	dir := filepath.Join("/sys/fs/cgroup", own, cmp.Or(*cgroupName, fmt.Sprint("job_", *jobID)))
	j.extern = filepath.Join(dir, "step_extern")
	move(os.Getpid(), j.extern+"/slurm")
	if *fault != "no-filter" {
		attachFilter(dir)
	}
	if *namespaces {
		j.namespaces = makeNamespaces()
	}
	return j
}

// add makes the leaf only now: from 25.05 an extern step starts without one.
func (j job) add(pid int) { move(pid, j.extern+"/user/task_special") }

func move(pid int, cgroup string) {
	check(os.MkdirAll(cgroup, 0o755))
	check(os.WriteFile(cgroup+"/cgroup.procs", []byte(strconv.Itoa(pid)), 0))
}

// attachFilter allows by default, as Slurm does, and denies minors 0, 2 and 3 of major 195.
func attachFilter(cgroup string) {
	program := must(ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.CGroupDevice, Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R0, 1),
		asm.LoadMem(asm.R2, asm.R1, 4, asm.Word),
		asm.LoadMem(asm.R3, asm.R1, 8, asm.Word),
		asm.JNE.Imm(asm.R2, 195, "done"),
		asm.JEq.Imm(asm.R3, 1, "done"),
		asm.JGT.Imm(asm.R3, 3, "done"),
		asm.Mov.Imm(asm.R0, 0),
		asm.Return().WithSymbol("done"),
	}}))
	dir := must(os.Open(cgroup))
	defer dir.Close()
	check(link.RawAttachProgram(link.RawAttachProgramOptions{
		Target: int(dir.Fd()), Program: program, Attach: ebpf.AttachCGroupDevice, Flags: unix.BPF_F_ALLOW_MULTI,
	}))
}

// makeNamespaces does as the namespace/linux plugin.
func makeNamespaces() (made []namespace) {
	holder := exec.CommandContext(context.Background(), "sh", "-c",
		`mount --make-rprivate / && mount -t proc proc /proc && mount -t tmpfs job /tmp &&
		readlink /proc/self/ns/user >/tmp/of-the-job && echo ready && exec sleep 1h`)
	everyone := []syscall.SysProcIDMap{{Size: math.MaxUint32}}
	holder.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		UidMappings: everyone, GidMappings: everyone, GidMappingsEnableSetgroups: true,
	}
	ready := must(holder.StdoutPipe())
	check(holder.Start())
	must(bufio.NewReader(ready).ReadString('\n'))
	for _, ns := range []struct {
		name string
		kind int32
	}{{"user", unix.CLONE_NEWUSER}, {"mnt", unix.CLONE_NEWNS}, {"pid", unix.CLONE_NEWPID}} {
		file := must(os.Open(fmt.Sprintf("/proc/%d/ns/%s", holder.Process.Pid, ns.name)))
		made = append(made, namespace{ns.kind, file})
	}
	return made
}
