package gpu

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// vendor is all that differs between makers of GPUs. Outside this package a GPU is a Card and its nodes.
type vendor interface {
	name() api.Vendor
	// survey adds what the kernel says without calling into the driver. It must differ when the GPUs do.
	survey(root fs.FS, s *Survey) error
	// buses returns the addresses of its GPUs in a survey, and describe asks the driver about one. That may hang.
	buses(s Survey) []string
	describe(root fs.FS, s Survey, bus string) (Information, error)
	// gather appends the vendor's GPUs, and claims their DRM nodes.
	gather(s Survey, describe func(bus string) (Information, error), inv *Inventory) error
	// path is the name in /dev of a GPU's Device.
	path(g api.GPU) string
	// runtime is the library that programs compute through.
	runtime() Runtime
	// common are the nodes that serve all its GPUs and reach none. They are open to whoever has one of its GPUs.
	common(inv Inventory) []api.Device
	// makeNodes creates what is missing in /dev to use some of its cards.
	makeNodes(inv Inventory, cards []Card) error
	// loads returns the memory and load of its cards, by Address. It may hang, and may fail for only some.
	loads(ctx context.Context, cards []Card) (map[string]api.Load, error)
	// clients returns the MiB that each process has on each of its cards, likewise.
	clients(ctx context.Context, cards []Card) (map[Client]int, error)
}

// vendors are in the order in which their GPUs are numbered.
var vendors = []vendor{nvidia{}, amd{os.DirFS("/")}}

// Vendors are those whose GPUs are looked for.
type Vendors []api.Vendor

// Runtime is CUDA or ROCm.
type Runtime struct {
	Name string
	// Variables hide GPUs from it. Each counts from 0 among the vendor's GPUs that the program may open.
	Variables []string
}

// RuntimeOf returns the runtime that computes on a GPU.
func RuntimeOf(g api.GPU) Runtime { return vendorOf(g).runtime() }

// VisibilityVariables are the Variables of all runtimes.
func VisibilityVariables() (names []string) {
	for _, v := range vendors {
		names = append(names, v.runtime().Variables...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// vendorOf takes a GPU without a vendor for NVIDIA's, as earlier releases describe it.
func vendorOf(g api.GPU) vendor {
	named := func(v vendor) bool { return v.name() == cmp.Or(g.Vendor, api.NVIDIA) }
	return vendors[max(0, slices.IndexFunc(vendors, named))]
}

// MadeBy returns those of the cards that are a vendor's.
func MadeBy(name api.Vendor, cards []Card) []Card {
	return slices.DeleteFunc(slices.Clone(cards), func(c Card) bool { return vendorOf(c.GPU).name() != name })
}

// Path is the card's node in /dev.
func (c Card) Path() string { return vendorOf(c.GPU).path(c.GPU) }

// AnyMinor stands for all of a major.
const AnyMinor = ^uint32(0)

// Common divides the nodes that serve all of a vendor's GPUs into those that some cards need, and the rest.
func (inv Inventory) Common(cards []Card) (needed, rest []api.Device) {
	for _, v := range vendors {
		if len(MadeBy(v.name(), cards)) > 0 {
			needed = append(needed, v.common(inv)...)
		} else {
			rest = append(rest, v.common(inv)...)
		}
	}
	return needed, rest
}

// MakeNodes creates the missing nodes in /dev that it takes to use cards.
func (inv Inventory) MakeNodes(cards []Card) (err error) {
	for _, v := range vendors {
		err = errors.Join(err, v.makeNodes(inv, MadeBy(v.name(), cards)))
	}
	return err
}

// Loads returns each GPU's memory and load, by Address. A stuck GPU can hang it. An error leaves the others' readings.
func (inv Inventory) Loads(ctx context.Context) (map[string]api.Load, error) {
	return askEach(ctx, inv, vendor.loads)
}

// Client is a process on a GPU.
type Client struct {
	Address string
	PID     int
}

// ClientMemory returns the MiB that each computing process has on each GPU. A stuck GPU can hang it.
func (inv Inventory) ClientMemory(ctx context.Context) (map[Client]int, error) {
	return askEach(ctx, inv, vendor.clients)
}

func askEach[K comparable, V any](
	ctx context.Context, inv Inventory, ask func(vendor, context.Context, []Card) (map[K]V, error),
) (_ map[K]V, failures error) {
	all := map[K]V{}
	for _, v := range vendors {
		if cards := MadeBy(v.name(), inv.Cards); len(cards) > 0 {
			answers, err := ask(v, ctx, cards)
			maps.Copy(all, answers)
			failures = errors.Join(failures, err)
		}
	}
	return all, failures
}
