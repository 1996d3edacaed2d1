package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/amdgpu"
)

// amd is a vendor. A GPU or a partition is its render node, which KFD too asks the device filter about.
// So /dev/kfd can stay open to all, as an integrated GPU needs it to.
type amd struct{ root fs.FS }

var amdUUIDPattern = regexp.MustCompile(`^(?i)GPU-[0-9a-f]{16}$`)

// amdInformation is what the driver said of a GPU, and under which generation of KFD's topology.
type amdInformation struct {
	amdgpu.Description
	generation string
}

func (amd) name() api.Vendor { return api.AMD }

// runtime lists CUDA's variable too, since HIP obeys it.
func (amd) runtime() Runtime {
	return Runtime{"ROCm", []string{"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}}
}

func (amd) survey(root fs.FS, s *Survey) error {
	s.amd = amdgpu.TakeSurvey(root, s.DRM)
	return nil
}

func (amd) buses(s Survey) (buses []string) {
	for _, g := range s.amd.GPUs {
		buses = append(buses, g.Bus)
	}
	return buses
}

func (amd) describe(root fs.FS, s Survey, bus string) (Information, error) {
	g := s.amd.GPUs[slices.IndexFunc(s.amd.GPUs, func(g amdgpu.GPU) bool { return g.Bus == bus })]
	d, err := s.amd.Describe(root, g)
	return Information{
		Model: d.Model, UUID: d.UUID, Minor: g.Render.Device.Minor, amd: &amdInformation{d, s.amd.Generation},
	}, err
}

// gather numbers partitions in their card's place, as amd-smi does.
func (amd) gather(s Survey, describe func(bus string) (Information, error), inv *Inventory) (failures error) {
	first, nodes := len(inv.Cards), []api.Device{}
	// A spare node opens nothing now, but it does as soon as an admin changes the partitions.
	for _, node := range s.amd.Extra {
		nodes = append(nodes, node.Device)
	}
	for _, g := range s.amd.GPUs {
		card := Card{GPU: api.GPU{Index: inv.nextIndex(), Bus: g.Bus, Managed: true, Vendor: api.AMD}}
		if g.Primary.Name != "" {
			card.DRM = []api.Device{g.Primary.Device}
		}
		nodes = append(append(nodes, g.Render.Device), card.DRM...)
		info, err := describe(g.Bus)
		if err == nil && (info.amd == nil || info.amd.generation != s.amd.Generation) {
			err = fmt.Errorf("the GPU at %s stays closed until the driver says how it is partitioned now", g.Bus)
		}
		if err != nil {
			inv.Unread, failures = append(inv.Unread, card.GPU), errors.Join(failures, err)
			continue
		}
		card.Model, card.UUID, card.Device = info.Model, info.UUID, g.Render.Device
		card.MemoryMiB, card.kfdID = info.amd.MemoryMiB, info.amd.ID
		inv.Cards = append(inv.Cards, partitionsOf(card, info.amd.Description)...)
	}
	inv.claim(nodes)
	granted := NodesOf(inv.Cards[first:])
	for _, node := range nodes {
		if !slices.Contains(granted, node) {
			inv.Withheld = append(inv.Withheld, node)
		}
	}
	dropRepeatedUUIDs(inv.Cards[first:])
	inv.kfd, inv.Integrated = s.amd.KFD, integratedCards(s)
	return failures
}

// partitionsOf returns a whole card as it is. A partition gets no primary node, since that reaches the whole card.
func partitionsOf(card Card, d amdgpu.Description) (parts []Card) {
	if d.Partitions == nil {
		return []Card{card}
	}
	for i, p := range d.Partitions {
		part := Card{GPU: card.GPU, kfdID: p.ID}
		part.Index, part.UUID, part.Device, part.MemoryMiB = card.Index+i, "", p.Render.Device, p.MemoryMiB
		part.Part = api.Part{
			Name: fmt.Sprint("xcp", p.Number), Number: p.Number, Profile: cmp.Or(strings.ToLower(d.Mode), "unknown"),
			Card: card.Index, CardUUID: card.UUID,
		}
		parts = append(parts, part)
	}
	return parts
}

// dropRepeatedUUIDs makes the calendar go by address for cards that report one serial number, as virtual functions can.
func dropRepeatedUUIDs(cards []Card) {
	busOf, repeated := map[string]string{}, map[string]bool{}
	for _, card := range cards {
		uuid := cmp.Or(card.UUID, card.Part.CardUUID)
		busOf[uuid] = cmp.Or(busOf[uuid], card.Bus)
		repeated[uuid] = repeated[uuid] || busOf[uuid] != card.Bus
	}
	for i, card := range cards {
		if repeated[cmp.Or(card.UUID, card.Part.CardUUID)] {
			cards[i].UUID, cards[i].Part.CardUUID = "", ""
		}
	}
}

func (amd) path(g api.GPU) string { return amdgpu.RenderNode(g.Device).Path() }

func (amd) common(Inventory) []api.Device { return nil }

// makeNodes has nothing to do: the kernel and udev make all of this driver's nodes.
func (amd) makeNodes(Inventory, []Card) error { return nil }

// loads gives a partition no load, since the driver measures only the whole card's.
func (v amd) loads(ctx context.Context, cards []Card) (map[string]api.Load, error) {
	memory, _ := v.clients(ctx, cards) // it does not fail
	loads := map[string]api.Load{}
	for _, card := range cards {
		if !card.IsPart() {
			loads[card.Address()] = amdgpu.GPU{Render: amdgpu.RenderNode(card.Device)}.Load(v.root)
			continue
		}
		used := 0
		for client, mib := range memory {
			if client.Address == card.Address() {
				used += mib
			}
		}
		loads[card.Address()] = api.Load{MemoryUsedMiB: &used, MemoryTotalMiB: &card.MemoryMiB}
	}
	return loads, nil
}

func (v amd) clients(_ context.Context, cards []Card) (map[Client]int, error) {
	memory := map[Client]int{}
	for _, pid := range amdgpu.Clients(v.root) {
		bytes := amdgpu.Memory(v.root, pid)
		for _, card := range cards {
			if bytes[card.kfdID] > 0 {
				memory[Client{card.Address(), pid}] = bytes[card.kfdID] >> 20
			}
		}
	}
	return memory, nil
}

// Indirect is a node through which a process can go on using GPUs whose own nodes it has closed.
type Indirect struct {
	Device api.Device // zero if there is none
	// Holds is for a process that has the node open. It returns those GPUs' nodes, and whether it has memory on any.
	Holds func(pid int) (nodes []api.Device, computes bool)
}

// Indirect returns /dev/kfd, where there are AMD GPUs.
func (inv Inventory) Indirect() Indirect {
	cards := MadeBy(api.AMD, inv.Cards)
	if len(cards) == 0 {
		return Indirect{}
	}
	return Indirect{inv.kfd, func(pid int) (nodes []api.Device, computes bool) {
		memory := amdgpu.Memory(os.DirFS("/"), pid)
		for _, card := range cards {
			if bytes, has := memory[card.kfdID]; has {
				nodes, computes = append(nodes, card.Device), computes || bytes > 0
			}
		}
		return nodes, computes
	}}
}

// SharePartitions saves the list of AMD's partitions for programs under a device filter, from which the driver hides
// those that are closed.
func (inv Inventory) SharePartitions() error {
	if !slices.ContainsFunc(MadeBy(api.AMD, inv.Cards), Card.IsPart) {
		return nil
	}
	return amdgpu.ShareTopology(os.DirFS("/"))
}

// amdNodes returns the render nodes of AMD's GPUs and partitions, but for some that are closed to this process.
func amdNodes(root fs.FS) (paths []string) {
	s, _ := Vendors{api.AMD}.TakeSurvey(root) // then there are none
	for _, node := range s.amd.RenderNodes(root) {
		paths = append(paths, node.Path())
	}
	return paths
}

// integratedCards are not in the inventory, but Slurm's AutoDetect finds them like any other.
func integratedCards(s Survey) (cards []Card) {
	for _, g := range s.amd.Integrated {
		cards = append(cards, Card{GPU: api.GPU{Bus: g.Bus, Device: g.Render.Device, Vendor: api.AMD}})
	}
	return cards
}
