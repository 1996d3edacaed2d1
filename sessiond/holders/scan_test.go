package holders

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"testing/synctest"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

var devFull = []api.Device{{Major: 1, Minor: 7}}

func TestScanFollowsAProcessThatOpensAndCloses(t *testing.T) {
	shell, run := child(t, "true")
	var s Scanner
	for _, step := range []struct {
		line string
		want bool
	}{{"", false}, {"", false}, {"exec 7</dev/full", true}, {"", true}, {"exec 7<&-", false}} {
		if step.line != "" {
			run(step.line)
		}
		findings, err := s.Scan(devFull)
		isShell := func(p Process) bool { return p.ID.PID == shell.PID && p.Name == "sh" }
		if got := slices.ContainsFunc(findings.Holders, isShell); err != nil || got != step.want {
			t.Errorf("after %q: got %v, %v", step.line, got, err)
		}
	}
}

func TestScanSeesAProcessThatKeepsOnlyTheControlNode(t *testing.T) {
	shell, run := child(t, "true")
	s := Scanner{Control: api.Device{Major: 1, Minor: 8}}
	for _, step := range [][2]string{
		{"exec 8</dev/random", "true []"},
		{"exec 7</dev/full", "false [1:7]"},
		{"exec 7<&-", "true [1:7]"},
		{"true", "true [1:7]"},
		{"exec 8<&-", ""},
	} {
		run(step[0])
		findings, err := s.Scan(devFull)
		got := ""
		if i := slices.IndexFunc(findings.Holders, func(p Process) bool { return p.ID.PID == shell.PID }); i >= 0 {
			got = fmt.Sprint(findings.Holders[i].ControlOnly, findings.Holders[i].Devices)
		}
		if err != nil || got != step[1] {
			t.Errorf("after %q: got %q, %v", step[0], got, err)
		}
	}
}

func TestInspectionsThatHangHoldUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		never := make(chan struct{})
		defer close(never)
		var due []*inspection
		for pid := range 1000 {
			due = append(due, &inspection{pid: pid})
		}
		inspectAll(due, func(i *inspection) error {
			if i.pid%5 == 0 {
				<-never
			}
			return nil
		})
		for _, i := range due {
			if i.done.Load() == (i.pid%5 == 0) {
				t.Fatalf("process %d: done is %v", i.pid, i.done.Load())
			}
		}
	})
}

func TestOnlyAProcessThatMapsComputes(t *testing.T) {
	s := Scanner{UVM: api.Device{Major: 1, Minor: 5}}
	card, cardErr := os.Open("/dev/full")
	uvm, uvmErr := os.Open("/dev/zero")
	if err := errors.Join(cardErr, uvmErr); err != nil {
		t.Fatal(err)
	}
	defer card.Close()
	defer uvm.Close()
	computes := func() bool {
		findings, _ := s.Scan(devFull)
		return slices.ContainsFunc(findings.Holders, func(p Process) bool {
			return p.ID.PID == os.Getpid() && p.Computes
		})
	}
	if computes() {
		t.Error("a monitor computes")
	}
	mapping, err := unix.Mmap(int(uvm.Fd()), 0, 4096, unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	if !computes() && os.Geteuid() == 0 { // only root may follow a mapping to its file
		t.Error("a process with a context does not compute")
	}
	if err := unix.Munmap(mapping); err != nil || computes() {
		t.Errorf("it still computes, or: %v", err)
	}
}
