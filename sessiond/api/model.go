package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Model is what a GPU is, as far as a user can choose by it. GPUs of one model are interchangeable.
type Model struct {
	Vendor  Vendor `json:"vendor,omitempty"`
	Name    string `json:"name"`              // for an instance, that of its card
	Profile string `json:"profile,omitempty"` // of an instance, as in 1g.10gb
	MIG     bool   `json:"mig,omitempty"`     // CUDA uses such an instance alone, whatever else it can open
	// Memory is the size that it is sold as, which is a little more than the driver reports. 0 is unknown.
	Memory MiB `json:"memory_mib,omitempty"`
}

// String is "NVIDIA A100 (80G)", or "1g.10gb instance of NVIDIA A100 (10G)".
func (m Model) String() string {
	name, memory := m.Name, "memory unknown"
	if name == "" {
		name = "unknown model"
	}
	if m.Profile != "" {
		name = m.Profile + " instance of " + name
	}
	if m.Memory > 0 {
		memory = m.Memory.String()
	}
	return fmt.Sprintf("%s (%s)", name, memory)
}

// MiB is an amount of memory.
type MiB int

// GiB is what "1G" means, and what a GPU's maker means by 1 GB.
const GiB MiB = 1024

// String is "40G" or "1500M".
func (m MiB) String() string {
	if m%GiB == 0 {
		return strconv.Itoa(int(m/GiB)) + "G"
	}
	return strconv.Itoa(int(m)) + "M"
}

// Needs narrows down the GPUs that a request can get. With nothing set, any will do.
type Needs struct {
	Model  Text `json:"model,omitempty"`      // words of a model's name, or a profile; several with commas
	Memory MiB  `json:"memory_mib,omitempty"` // the least that each GPU has
}

// Clause follows "2 GPUs", as in ` of model "a100" with at least 40G of memory`. It is empty if any will do.
func (n Needs) Clause() string {
	var clause strings.Builder
	if n.Model != "" {
		fmt.Fprintf(&clause, ` of model "%s"`, n.Model)
	}
	if n.Memory != 0 {
		fmt.Fprintf(&clause, " with at least %s of memory", n.Memory)
	}
	return clause.String()
}

// Feature names a part of a request that an older daemon would ignore.
type Feature string

// FeatureNeeds is for Needs.
const FeatureNeeds Feature = "needs"

var errNeedsUnknown = errors.New("the running daemon is too old to choose GPUs by model or memory, " +
	`so nothing was booked. Choose with --gpu-ids, or ask the administrator to run "sudo systemctl restart sessiond"`)

// checkUnderstood keeps an older daemon from booking just any GPU, since it ignores the fields that it does not know.
func (c *Client) checkUnderstood(ctx context.Context, needs Needs) error {
	if needs == (Needs{}) {
		return nil
	}
	receipt, err := c.GetBooking(ctx, 0)
	if err == nil && !slices.Contains(receipt.Features, FeatureNeeds) {
		return errNeedsUnknown
	}
	return err
}
