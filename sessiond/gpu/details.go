package gpu

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// DetailsFile has the daemon's Details, for its next start and for the programs that must not wait for nvidia-smi.
const DetailsFile = api.RuntimeDir + "/gpus.json"

// Details is what only nvidia-smi can tell of the GPUs, by Address.
type Details map[string]Detail

// Detail is a GPU's memory, and which MIG instance it is.
type Detail struct {
	MemoryMiB int    `json:"memory_mib,omitempty"`
	UUID      string `json:"uuid,omitempty"`
	Profile   string `json:"profile,omitempty"`
	Number    int    `json:"number,omitempty"`
	// MIGMode is set for a card in that mode. The kernel shows the mode only by the instances.
	MIGMode bool `json:"mig_mode,omitempty"`
	// made is that of the card that it was said of. It is not saved, since each mount of /proc has its own times.
	made int64
}

// SavedDetails reads DetailsFile. Without that file, less is known.
func SavedDetails() Details {
	details, _ := api.ReadDocument[Details](DetailsFile)
	return details
}

// OfCards leaves out the MIG instances.
func (d Details) OfCards() Details {
	cards := Details{}
	maps.Copy(cards, d)
	maps.DeleteFunc(cards, func(_ string, detail Detail) bool { return detail.Profile != "" })
	return cards
}

// Subjects returns an empty Detail for each GPU that has one. It differs once an instance has been made anew.
func (inv Inventory) Subjects() Details {
	subjects := Details{}
	for _, card := range MadeBy(api.NVIDIA, inv.Cards) {
		subjects[card.Address()] = Detail{made: card.made}
	}
	return subjects
}

// AskDetails runs nvidia-smi, which a stuck GPU can hang. With an error it may still have those of some GPUs.
func (inv Inventory) AskDetails(ctx context.Context) (Details, error) {
	details := Details{}
	loads, err := ReadLoads(ctx)
	for bus, load := range loads {
		if load.MemoryTotalMiB != nil {
			details[bus] = Detail{MemoryMiB: *load.MemoryTotalMiB}
		}
	}
	modes, _ := query(ctx, "mig.mode.current") // a driver from before MIG does not know that field
	for line := range strings.Lines(modes) {
		address, mode, _ := strings.Cut(strings.TrimSpace(line), ", ")
		if bus := kernelBus(address); mode == "Enabled" || mode == "Disabled" {
			details[bus] = Detail{MemoryMiB: details[bus].MemoryMiB, MIGMode: mode == "Enabled"}
		}
	}
	if slices.ContainsFunc(inv.Cards, Card.IsMIG) {
		list, listErr := runSMI(ctx, "-L")
		report, reportErr := readReport(ctx)
		maps.Copy(details, report.details(list))
		err = errors.Join(err, listErr, reportErr)
	}
	return details.Of(inv), err
}

// Of returns those of the details that are about the inventory's GPUs, and ties each to the instance that is there now.
func (d Details) Of(inv Inventory) Details {
	kept := Details{}
	for address, subject := range inv.Subjects() {
		if detail, has := d[address]; has && (detail.made == 0 || detail.made == subject.made) {
			detail.made = subject.made
			kept[address] = detail
		}
	}
	return kept
}

// With returns the inventory with the details filled in.
func (inv Inventory) With(details Details) Inventory {
	details, inv.Cards = details.Of(inv), slices.Clone(inv.Cards)
	for i := range inv.Cards {
		card := &inv.Cards[i]
		if detail, has := details[card.Address()]; has {
			if card.MemoryMiB, card.NoInstances = detail.MemoryMiB, detail.MIGMode; card.IsPart() {
				card.UUID, card.Part.Profile, card.Part.Number = detail.UUID, detail.Profile, detail.Number
			}
		}
	}
	return inv
}
