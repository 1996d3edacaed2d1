package api

import "fmt"

// Vendor is who makes a GPU.
type Vendor string

// The vendors.
const (
	NVIDIA Vendor = "nvidia"
	AMD    Vendor = "amd"
)

// GPU is one thing that can be granted: a whole card, or a part of a card that is split.
type GPU struct {
	Index     int    `json:"index"` // nvidia-smi's, on the whole machine; all others are numbered after those
	UUID      string `json:"uuid"`  // empty where the driver does not tell
	Model     string `json:"model"` // of the card
	Bus       string `json:"bus"`   // of the card
	Device    Device `json:"device"`
	Managed   bool   `json:"managed"`
	Vendor    Vendor `json:"vendor,omitempty"`
	MemoryMiB int    `json:"memory_mib,omitempty"` // in all; 0 where the driver does not tell
	Part      Part   `json:"part,omitzero"`
}

// Part says which MIG instance or partition of which card a GPU is. It is zero for a whole card.
type Part struct {
	Name       string `json:"name"`              // the driver's, such as "gi1/ci0"; no two of a card have the same
	Number     int    `json:"number"`            // among the card's parts, from 0
	Profile    string `json:"profile,omitempty"` // such as "1g.10gb"; empty where the driver does not tell
	Card       int    `json:"card"`              // the card's index
	CardUUID   string `json:"card_uuid,omitempty"`
	CardDevice Device `json:"card_device,omitzero"` // if that must be open too
}

// IsPart reports whether the GPU is a MIG instance or a partition.
func (g GPU) IsPart() bool { return g.Part.Name != "" }

// Address tells a GPU from all others that the machine has now: its PCI address, and for a part, the part's name.
func (g GPU) Address() string {
	if g.IsPart() {
		return g.Bus + "/" + g.Part.Name
	}
	return g.Bus
}

// Unidentified reports whether the GPU is a part that the driver has not described. It cannot be told from another
// that had its place before, so no booking of a part opens it.
func (g GPU) Unidentified() bool { return g.IsPart() && g.Part.Profile == "" }

// Place is "0:1" for part 1 of card 0, as NVIDIA's tools write it.
func (p Part) Place() string { return fmt.Sprintf("%d:%d", p.Card, p.Number) }
