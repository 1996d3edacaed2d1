// Command gpucheck tries against NVIDIA's real driver what the lab can only try against a stand-in.
// It needs root and cgroup v2, but no systemd. It changes no setting of a GPU.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
)

const listUUIDs = "nvidia-smi --query-gpu=uuid --format=csv,noheader | grep ^GPU-; true"

func main() {
	log.SetFlags(0)
	if len(os.Args) > 1 {
		child(os.Args[1])
		return
	}
	ctx := context.Background()
	// These load what the driver loads on demand, and make it learn the UUIDs.
	smi, _ := exec.CommandContext(ctx, "nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader").Output()
	self, _ := os.Executable()
	_ = exec.CommandContext(ctx, self, "cuda").Run()
	inventory := gpu.Find()
	if len(inventory.Cards) == 0 {
		log.Fatal("/proc/driver/nvidia lists no GPU; run this on a machine with NVIDIA's driver")
	}
	failed := false
	report := func(name string, err error) {
		if failed = failed || err != nil; err != nil {
			fmt.Printf("FAIL  %s: %v\n", name, err)
		} else {
			fmt.Println("pass ", name)
		}
	}
	var listed strings.Builder
	for _, card := range inventory.Cards {
		fmt.Fprintf(&listed, "%d, %s, %s\n", card.Index, card.UUID, card.Model)
	}
	report("the inventory agrees with nvidia-smi", same(listed.String(), string(smi)))
	last := inventory.Cards[len(inventory.Cards)-1]
	for _, grant := range []struct {
		cards []gpu.Card
		want  string
	}{{nil, ""}, {[]gpu.Card{last}, last.UUID}} {
		for _, observer := range [][2]string{{"open(2)", self + " open"}, {"nvidia-smi", listUUIDs}, {"CUDA", self + " cuda"}} {
			seen, err := runUnder(ctx, gate.Granting(inventory, grant.cards, false), observer[1])
			report(fmt.Sprintf("with %d granted, %s sees exactly that", len(grant.cards), observer[0]), errors.Join(err, same(seen, grant.want)))
		}
	}
	report("the scan finds a CUDA process", findCUDAProcess(ctx, self, inventory))
	if failed {
		os.Exit(1)
	}
}

func same(got, want string) error {
	if strings.TrimSpace(got) != strings.TrimSpace(want) {
		return fmt.Errorf("got %q, want %q", got, want)
	}
	return nil
}

// child prints the UUIDs of the GPUs that it can use. With "hold" it then keeps the first until its input ends.
func child(role string) {
	if role == "open" {
		for _, card := range gpu.Find().Cards {
			if file, err := os.OpenFile(card.Path(), os.O_RDWR, 0); err == nil && file.Close() == nil {
				fmt.Println(card.UUID)
			}
		}
		return
	}
	uuids, err := cudaDevices(role == "hold")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Join(uuids, "\n"))
	if role == "hold" {
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
}

func findCUDAProcess(ctx context.Context, self string, inventory gpu.Inventory) error {
	holder := exec.CommandContext(ctx, self, "hold")
	in, _ := holder.StdinPipe() // these fail only once it has started
	out, _ := holder.StdoutPipe()
	if err := holder.Start(); err != nil {
		return err
	}
	uuid, _ := bufio.NewReader(out).ReadString('\n')
	findings, err := new(holders.Scanner).Scan(inventory.Nodes())
	if err := errors.Join(err, in.Close(), holder.Wait()); err != nil {
		return err
	}
	var held api.Indexes
	used := false
	for _, p := range findings.Holders {
		for _, card := range inventory.Cards {
			if p.ID.PID == holder.Process.Pid && slices.Contains(p.Devices, card.Device) {
				held, used = append(held, card.Index), used || card.UUID+"\n" == uuid
			}
		}
	}
	if fmt.Printf("      a process that uses one GPU of %d holds %s\n", len(inventory.Cards), held.Phrase()); !used {
		return fmt.Errorf("it was not found on %q", uuid)
	}
	return nil
}
