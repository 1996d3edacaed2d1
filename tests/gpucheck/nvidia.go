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
	"regexp"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
)

// checkNVIDIA tries a whole card and a MIG instance, or whichever the machine has.
func (c *checker) checkNVIDIA(ctx context.Context) {
	// These load what the driver loads on demand, and make it learn the UUIDs.
	smi, _ := exec.CommandContext(ctx, "nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader").Output()
	self, _ := os.Executable()
	_ = exec.CommandContext(ctx, self, "cuda").Run()
	inventory := findNVIDIA(ctx)
	if len(inventory.Cards)+len(inventory.Split) == 0 {
		return
	}
	cards := slices.Concat(slices.DeleteFunc(inventory.GPUs(), api.GPU.IsPart), inventory.Split)
	slices.SortFunc(cards, func(a, b api.GPU) int { return a.Index - b.Index })
	var listed strings.Builder
	for _, card := range cards {
		fmt.Fprintf(&listed, "%d, %s, %s\n", card.Index, card.UUID, card.Model)
	}
	c.report("the inventory agrees with nvidia-smi", same(listed.String(), string(smi)))
	c.report("each GPU's memory, and each MIG instance's profile, is known", checkDetails(inventory))

	c.checkGrant(ctx, self, inventory, "nothing")
	var whole, instance []gpu.Card
	for _, card := range inventory.Cards {
		if card.IsMIG() {
			instance = []gpu.Card{card}
		} else if !card.NoInstances {
			whole = []gpu.Card{card}
		}
	}
	if whole != nil {
		c.checkGrant(ctx, self, inventory, "a card", whole...)
	}
	if instance != nil {
		c.checkGrant(ctx, self, inventory, "a MIG instance", instance...)
	}
	c.report("the scan finds a CUDA process", findCUDAProcess(ctx, self, inventory))
}

func findNVIDIA(ctx context.Context) gpu.Inventory {
	inventory := gpu.Find()
	inventory.Cards = gpu.MadeBy(api.NVIDIA, inventory.Cards)
	details, _ := inventory.AskDetails(ctx) // checkDetails finds what is missing
	return inventory.With(details)
}

func checkDetails(inventory gpu.Inventory) (err error) {
	for _, card := range inventory.Cards {
		if card.Unidentified() || card.MemoryMiB == 0 && !card.NoInstances {
			err = errors.Join(err, fmt.Errorf("not for %s", card.Address()))
		}
	}
	return err
}

func (c *checker) checkGrant(
	ctx context.Context, self string, inventory gpu.Inventory, what string, cards ...gpu.Card,
) {
	var address, uuid string
	for _, card := range cards {
		address, uuid = card.Address(), card.UUID
	}
	for _, observer := range []struct{ name, role, want string }{
		{"open(2)", "open", address}, {"nvidia-smi", "smi", uuid}, {"CUDA", "cuda", uuid},
	} {
		seen, err := runUnder(ctx, gate.Granting(inventory, cards, false), self+" "+observer.role)
		c.report(fmt.Sprintf("with %s granted, %s sees exactly that", what, observer.name),
			errors.Join(err, same(seen, observer.want)))
	}
}

// child prints a line for each GPU that it can use.
//
//	open  its address, if its nodes open
//	list  its UUID, and its nodes as gres.conf has them
//	smi   its UUID, if nvidia-smi lists it
//	cuda  its UUID, if CUDA sees it
//	hold  the same, and then it keeps a context on the first until its input ends
func child(ctx context.Context, role string) {
	switch role {
	case "open":
		for _, card := range gpu.MadeBy(api.NVIDIA, gpu.Find().Cards) {
			if !slices.ContainsFunc(card.Paths(), isClosed) {
				fmt.Println(card.Address())
			}
		}
	case "list":
		for _, card := range findNVIDIA(ctx).Cards {
			if !card.NoInstances {
				fmt.Println(card.UUID, strings.Join(card.Paths(), ","))
			}
		}
	case "smi":
		fmt.Println(strings.Join(listedUUIDs(ctx), "\n"))
	default:
		uuids, err := cudaDevices(role == "hold")
		if err != nil {
			log.Fatal(err)
		}
		listed := listedUUIDs(ctx)
		for _, uuid := range uuids { // CUDA does not say which are MIG instances
			if instance := strings.Replace(uuid, "GPU-", "MIG-", 1); slices.Contains(listed, instance) {
				uuid = instance
			}
			fmt.Println(uuid)
		}
		if role == "hold" {
			_, _ = io.Copy(io.Discard, os.Stdin)
		}
	}
}

func isClosed(path string) bool {
	file, err := os.Open(path)
	return err != nil || file.Close() != nil
}

var listedUUID = regexp.MustCompile(`\(UUID: (\S+)\)`)

// listedUUIDs leaves out a card that nvidia-smi lists instances of.
func listedUUIDs(ctx context.Context) (uuids []string) {
	list, _ := exec.CommandContext(ctx, "nvidia-smi", "-L").Output() // it fails if it sees no GPU
	for _, found := range listedUUID.FindAllStringSubmatch(string(list), -1) {
		last := len(uuids) - 1
		if strings.HasPrefix(found[1], "MIG-") && last >= 0 && strings.HasPrefix(uuids[last], "GPU-") {
			uuids = uuids[:last]
		}
		uuids = append(uuids, found[1])
	}
	return uuids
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
