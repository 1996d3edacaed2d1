package slurm

import (
	"slices"
	"testing"

	"github.com/cilium/ebpf/asm"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func skipUnless(register asm.Register, value int32, count int16) asm.Instruction {
	return asm.Instruction{OpCode: asm.JNE.Op(asm.ImmSource), Dst: register, Constant: int64(value), Offset: count}
}

// slurmProgram has Slurm's shape: a test for each minor of major 195, with its verdict, and then "allow".
func slurmProgram(verdicts ...int32) asm.Instructions {
	program := asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, 0, asm.Word), asm.And.Imm32(asm.R2, 0xffff),
		asm.LoadMem(asm.R3, asm.R1, 0, asm.Word), asm.RSh.Imm32(asm.R3, 16),
		asm.LoadMem(asm.R4, asm.R1, 4, asm.Word), asm.LoadMem(asm.R5, asm.R1, 8, asm.Word),
	}
	for minor, verdict := range verdicts {
		program = append(program,
			skipUnless(asm.R2, 2, 4), skipUnless(asm.R4, 195, 3), skipUnless(asm.R5, int32(minor), 2),
			asm.Mov.Imm(asm.R0, verdict), asm.Return())
	}
	return append(program, asm.Mov.Imm(asm.R0, 1), asm.Return())
}

func TestFilterTellsAGPUThatWasGivenFromOneThatIsMerelyOpen(t *testing.T) {
	filter := []asm.Instructions{slurmProgram(1, 0)}
	for device, want := range map[api.Device]bool{
		{Major: 195, Minor: 0}: true, {Major: 195, Minor: 1}: true, {Major: 195, Minor: 2}: false, {Major: 226}: false,
	} {
		if got, err := decides(filter, device); got != want || err != nil {
			t.Errorf("%s: got %v, %v", device, got, err)
		}
	}
}

func TestFilterOfAnotherShapeProvesNothing(t *testing.T) {
	wholeMajor := slices.Insert(slurmProgram(), 6, skipUnless(asm.R4, 195, 2), asm.Mov.Imm(asm.R0, 1), asm.Return())
	for name, program := range map[string]asm.Instructions{
		"it allows a whole major": wholeMajor,
		"it calls a helper":       append(asm.Instructions{asm.FnGetCurrentUidGid.Call()}, slurmProgram(1)...),
		"it jumps back":           {skipUnless(asm.R2, 1, -1)},
		"it is empty":             nil,
	} {
		if decided, _ := decides([]asm.Instructions{program}, api.Device{Major: 195}); decided {
			t.Errorf("%s: the GPU counts as known", name)
		}
	}
}
