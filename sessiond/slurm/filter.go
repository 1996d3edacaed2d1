package slurm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// On cgroup v2 a job's device filter is a BPF program. It has a test for each device that slurmd knew, which allows
// the job's own and denies the others, and it ends by allowing all else. So it tells a GPU that the job was given from
// one that is merely open, which trying the devices cannot.

// devicePrograms returns those that are attached to a cgroup itself.
func devicePrograms(cgroup string) ([]link.AttachedProgram, error) {
	dir, err := os.Open(filepath.Join(process.CgroupRoot, cgroup))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	attached, err := link.QueryPrograms(link.QueryOptions{Target: int(dir.Fd()), Attach: ebpf.AttachCGroupDevice})
	if err != nil {
		return nil, err
	}
	return attached.Programs, nil
}

// readFilter returns the instructions of a cgroup's device programs.
func readFilter(cgroup string) (filter []asm.Instructions, err error) {
	// Each step of the job replaces the program with its own copy, so one that was just listed may be gone.
	for range 3 {
		if filter, err = readPrograms(cgroup); !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	return filter, err
}

func readPrograms(cgroup string) (filter []asm.Instructions, err error) {
	attached, err := devicePrograms(cgroup)
	for _, listed := range attached {
		program, err := ebpf.NewProgramFromID(listed.ID)
		if err != nil {
			return nil, err
		}
		info, err := program.Info()
		if err := errors.Join(err, program.Close()); err != nil {
			return nil, err
		}
		instructions, err := info.Instructions() // the kernel hides them under net.core.bpf_jit_harden=2
		if err != nil {
			return nil, err
		}
		filter = append(filter, instructions)
	}
	return filter, err
}

// decides reports whether a filter denies a device, or allows it by its very number.
func decides(filter []asm.Instructions, device api.Device) (decided bool, err error) {
	for _, program := range filter {
		allows, named, err := evaluate(program, device)
		if err != nil {
			return false, err
		}
		decided = decided || !allows || named
	}
	return decided, nil
}

// The offsets in struct bpf_cgroup_dev_ctx.
const accessOffset, majorOffset, minorOffset = 0, 4, 8

// evaluate runs a program for the opening of a character device. It knows only the instructions that Slurm uses.
// Named means that the last two tests before the verdict found the major and the minor equal to their own.
func evaluate(program asm.Instructions, device api.Device) (allows, named bool, err error) {
	fields := map[int16]uint32{
		accessOffset: (unix.BPF_DEVCG_ACC_READ|unix.BPF_DEVCG_ACC_WRITE)<<16 | unix.BPF_DEVCG_DEV_CHAR,
		majorOffset:  device.Major, minorOffset: device.Minor,
	}
	var registers [16]struct {
		value uint32
		field int16 // that it was loaded from
	}
	matched := map[int16]bool{}
	for at := 0; at < len(program); at++ {
		in := program[at]
		register, constant := &registers[in.Dst&15], uint32(in.Constant)
		switch value, isField := fields[in.Offset]; {
		case in.OpCode == asm.LoadMemOp(asm.Word) && in.Src == asm.R1 && isField:
			register.value, register.field = value, in.Offset
		case in.OpCode == asm.And.Imm32(0, 0).OpCode:
			register.value, register.field = register.value&constant, accessOffset
		case in.OpCode == asm.RSh.Imm32(0, 0).OpCode:
			register.value, register.field = register.value>>constant, accessOffset
		case in.OpCode == asm.Mov.Imm(0, 0).OpCode:
			register.value, register.field = constant, accessOffset
		case in.OpCode == asm.JNE.Op(asm.ImmSource) && in.Offset >= 0:
			if matched[register.field] = true; register.value != constant {
				clear(matched)
				at += int(in.Offset)
			}
		case in.OpCode == asm.Return().OpCode:
			return registers[asm.R0].value != 0, matched[majorOffset] && matched[minorOffset], nil
		default:
			return false, false, fmt.Errorf("the device filter has an instruction that Slurm does not use: %v", in)
		}
	}
	return false, false, errors.New("the device filter does not end with a verdict")
}
