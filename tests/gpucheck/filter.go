package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"strings"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
)

// runUnder runs a command in a cgroup of its own, under a rule.
func runUnder(ctx context.Context, rule gate.Rule, command string) (string, error) {
	dir, err := os.MkdirTemp("/sys/fs/cgroup", "gpu-check-")
	if err != nil {
		return "", fmt.Errorf("it takes root, and cgroup v2 that can be written: %w", err)
	}
	defer os.Remove(dir)
	cgroup, openErr := os.Open(dir)
	drivers, readErr := os.ReadFile("/proc/devices")
	filter, loadErr := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.CGroupDevice, Instructions: compile(rule, string(drivers)), License: "MIT",
	})
	if err := errors.Join(openErr, readErr, loadErr); err != nil {
		return "", err
	}
	defer cgroup.Close()
	defer filter.Close()
	attached, err := link.AttachCgroup(link.CgroupOptions{Path: dir, Attach: ebpf.AttachCGroupDevice, Program: filter})
	if err != nil {
		return "", err
	}
	defer attached.Close()
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(cgroup.Fd())}
	out, err := cmd.Output()
	return string(out), err
}

// compile does what systemd does with DeviceAllow. Every rule allows all block devices.
func compile(rule gate.Rule, drivers string) asm.Instructions {
	const kind, major, minor = asm.R2, asm.R3, asm.R4
	program := asm.Instructions{
		asm.LoadMem(kind, asm.R1, 0, asm.Word), asm.And.Imm(kind, 0xffff),
		asm.LoadMem(major, asm.R1, 4, asm.Word), asm.LoadMem(minor, asm.R1, 8, asm.Word),
		asm.JEq.Imm(kind, unix.BPF_DEVCG_DEV_BLOCK, "allow"),
		asm.Mov.Reg(asm.R5, major), asm.LSh.Imm(asm.R5, 20), asm.Or.Reg(asm.R5, minor),
	}
	characters, _, _ := strings.Cut(drivers, "Block devices:")
	for _, entry := range rule.DeviceAllow() {
		if device, err := api.ParseDevice(strings.TrimPrefix(entry, "/dev/char/")); err == nil {
			program = append(program, asm.JEq.Imm(asm.R5, int32(device.Major<<20|device.Minor), "allow"))
		}
		pattern, isGlob := strings.CutPrefix(strings.ReplaceAll(entry, "[!", "[^"), "char-")
		for line := range strings.Lines(characters) {
			var number int32
			var name string
			if _, err := fmt.Sscan(line, &number, &name); err == nil && isGlob {
				matches, _ := path.Match(pattern, strings.ReplaceAll(name, "/", "_"))
				if matches || pattern == fmt.Sprint(number) {
					program = append(program, asm.JEq.Imm(major, number, "allow"))
				}
			}
		}
	}
	return append(program,
		asm.Mov.Imm(asm.R0, 0), asm.Return(),
		asm.Mov.Imm(asm.R0, 1).WithSymbol("allow"), asm.Return())
}
