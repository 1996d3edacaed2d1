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
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
)

func findAMD() gpu.Inventory { return gpu.Vendors{api.AMD}.Find() }

// checkAMD needs no ROCm, but asks rocminfo too if that is installed.
func (c *checker) checkAMD(ctx context.Context) {
	inventory := findAMD()
	if len(inventory.Cards) == 0 {
		return
	}
	self, _ := os.Executable() // Linux always knows it
	loads, err := inventory.Loads(ctx)
	for _, card := range inventory.Cards {
		fmt.Printf("      compare with amd-smi list: %d, %s, %s, %s, %d MiB, %s\n",
			card.Index, card.Address(), card.UUID, card.Model, card.MemoryMiB, api.Encode(loads[card.Address()]))
		if card.MemoryMiB == 0 {
			err = errors.Join(err, fmt.Errorf("GPU %d has none", card.Index))
		}
	}
	c.report("AMD: sysfs gives each GPU's memory", err)
	// The children would find no partitions under a filter, so they are told which GPU to look for.
	last := inventory.Cards[len(inventory.Cards)-1]
	for count := range 2 {
		rule := gate.Granting(inventory, []gpu.Card{last}[:count], false)
		type observer struct {
			name, command string
			want          int
		}
		observers := []observer{
			{"access(2)", self + " amd-access " + strings.Join(pathsOf(inventory.Cards), " "), count},
			{"KFD", self + " amd-kfd </dev/null", count + len(inventory.Integrated)},
		}
		if _, err := exec.LookPath("rocminfo"); err == nil {
			const command = "rocminfo | grep -c 'Device Type: *GPU'; true"
			observers = append(observers, observer{"rocminfo", command, count + len(inventory.Integrated)})
		}
		for _, o := range observers {
			seen, err := runUnder(ctx, rule, o.command)
			c.report(fmt.Sprintf("AMD: with %d granted, %s sees exactly that", count, o.name),
				errors.Join(err, same(seen, strconv.Itoa(o.want))))
		}
	}
	c.report("AMD: the scan finds a process that has only /dev/kfd open", findKFDProcess(ctx, self, inventory))
}

func pathsOf(cards []gpu.Card) (paths []string) {
	for _, card := range cards {
		paths = append(paths, card.Path())
	}
	return paths
}

// amdChild prints a number of GPUs: those on the machine, those of its arguments that it may open, or those that KFD
// gives it. For the last it keeps /dev/kfd open until its input ends.
func amdChild(role string, nodes []string) {
	switch role {
	case "amd-count":
		fmt.Println(len(findAMD().Cards))
	case "amd-access":
		closed := func(node string) bool { return api.Filtered(unix.AT_FDCWD, node) }
		fmt.Println(len(slices.DeleteFunc(nodes, closed)))
	default:
		kfd, err := os.OpenFile("/dev/kfd", os.O_RDWR, 0)
		if err != nil {
			log.Fatal(err)
		}
		defer kfd.Close()
		entries, _ := os.ReadDir(fmt.Sprint("/sys/class/kfd/kfd/proc/", os.Getpid())) // then it has none
		fmt.Println(len(slices.DeleteFunc(entries, func(e os.DirEntry) bool {
			return !strings.HasPrefix(e.Name(), "vram_")
		})))
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
}

func findKFDProcess(ctx context.Context, self string, inventory gpu.Inventory) error {
	holder := exec.CommandContext(ctx, self, "amd-kfd")
	in, _ := holder.StdinPipe() // these fail only once it has started
	out, _ := holder.StdoutPipe()
	if err := holder.Start(); err != nil {
		return err
	}
	_, readErr := bufio.NewReader(out).ReadString('\n')
	findings, err := (&holders.Scanner{Indirect: inventory.Indirect()}).Scan(inventory.Nodes())
	if err := errors.Join(readErr, err, in.Close(), holder.Wait()); err != nil {
		return err
	}
	if !slices.ContainsFunc(findings.Holders, func(p holders.Process) bool { return p.ID.PID == holder.Process.Pid }) {
		return errors.New("it was not found; in a container, KFD lists processes by the host's numbers")
	}
	return nil
}
