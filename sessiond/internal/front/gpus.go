package front

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/amdgpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

// share is the GPUs that a caller has. Docker is held to them only so that a mistake gets a clear answer:
// the container's slice closes all others, however they are asked for.
type share struct {
	all, own []gpu.Card
	advice   string // how to get more
	noun     string // for one of the GPUs, where they are only one vendor's
}

// mentionsGPUs reports whether a share is needed at all.
func (c *creation) mentionsGPUs() bool {
	return len(c.requests) > 0 || slices.ContainsFunc(c.devices, func(d struct{ PathOnHost string }) bool {
		return strings.HasPrefix(d.PathOnHost, "/dev/nvidia") || strings.HasPrefix(d.PathOnHost, "/dev/dri/") ||
			d.PathOnHost == amdgpu.KFDPath
	})
}

// of returns the part of the share that is one vendor's.
func (s share) of(vendor api.Vendor) share {
	return share{gpu.MadeBy(vendor, s.all), gpu.MadeBy(vendor, s.own), s.advice, nouns[vendor]}
}

var nouns = map[api.Vendor]string{api.NVIDIA: "NVIDIA GPU", api.AMD: "AMD GPU"}

// hold makes a count mean the caller's own GPUs, and refuses the names of any others.
func (s share) hold(c *creation) (warning string, err error) {
	amd := s.of(api.AMD)
	for _, device := range c.devices {
		needs := func(card gpu.Card) bool { return slices.Contains(card.Paths(), device.PathOnHost) }
		if err := s.check(needs); err != nil {
			return "", err
		}
		if device.PathOnHost == amdgpu.KFDPath && len(amd.all) > 0 {
			warning = amd.warning()
		}
	}
	for _, request := range c.requests {
		more, err := s.holdRequest(request)
		if err != nil {
			return "", err
		}
		warning = cmp.Or(more, warning)
	}
	return warning, nil
}

func (s share) holdRequest(request object) (warning string, _ error) {
	var driver string
	var count int
	var names []string
	var capabilities [][]string
	if err := errors.Join(request.get("Driver", &driver), request.get("Count", &count),
		request.get("DeviceIDs", &names), request.get("Capabilities", &capabilities)); err != nil {
		return "", err
	}
	// Without a driver's name, Docker picks that of whichever vendor's container toolkit is installed.
	anyGPU := driver == "" && slices.Contains(slices.Concat(capabilities...), "gpu")
	amd := s.of(api.AMD)
	switch {
	case driver == "amd" || anyGPU && len(amd.all) > 0 && len(amd.all) == len(s.all):
		return amd.holdCount(request, count)
	case driver == "cdi":
		names = cdiNames(names)
	case driver != "nvidia" && !anyGPU:
		return "", nil
	}
	if len(amd.all) > 0 {
		s = s.of(api.NVIDIA)
	}
	for i, name := range names {
		if err := s.check(func(card gpu.Card) bool { return isNamed(card, name) }); err != nil {
			return "", err
		}
		// The toolkit does not know the number that "sessiond status" shows for an instance.
		numbered := func(card gpu.Card) bool { return card.IsMIG() && name == strconv.Itoa(card.Index) }
		if at := slices.IndexFunc(s.own, numbered); at >= 0 && driver != "cdi" {
			names[i] = nameOf(s.own[at])
			request.set("DeviceIDs", names)
		}
	}
	switch {
	case count > len(s.own):
		return "", s.tooFew(count)
	case count > 0 && len(names) == 0:
		request.set("Count", 0)
		request.set("DeviceIDs", namesOf(s.own[:count]))
	// "All" stays as it is. The container then has every node, and opens those that its slice allows at the time.
	case count < 0 || slices.Contains(names, "all"):
		return s.warning(), nil
	}
	return "", nil
}

// holdCount is for AMD's toolkit, which numbers the GPUs in its own way and would take the machine's first ones.
// A count becomes "all", of which the container's slice opens only the caller's.
func (s share) holdCount(request object, count int) (warning string, _ error) {
	switch {
	case len(s.all) == 0: // they are not managed
		return "", nil
	case count > len(s.own):
		return "", s.tooFew(count)
	case count > 0:
		request.set("Count", -1)
	}
	return s.warning(), nil
}

func (s share) warning() string {
	if len(s.own) > 0 {
		return ""
	}
	return fmt.Sprintf("you have %s now, so the container cannot use one. %s", s.phrase(), s.advice)
}

func (s share) tooFew(count int) error {
	return fmt.Errorf("the container asks for more GPUs (%d) than you have: you have %s. %s",
		count, s.phrase(), s.advice)
}

func (s share) check(named func(gpu.Card) bool) error {
	i := slices.IndexFunc(s.all, named)
	if i < 0 || slices.ContainsFunc(s.own, named) {
		return nil
	}
	flags := "--gpus all"
	if s.all[i].Vendor == api.AMD {
		flags = "--device /dev/kfd --device /dev/dri"
	}
	return fmt.Errorf(`GPU %d is not yours: you have %s. To give the container all of your GPUs, use %q. %s`,
		s.all[i].Index, s.phrase(), flags, s.advice)
}

func (s share) phrase() string {
	return strings.Replace(state.IndexesOf(s.own).Phrase(), "GPU", cmp.Or(s.noun, "GPU"), 1)
}

// isNamed knows the container toolkit's names: an index, a PCI address, a UUID or its start, and for MIG
// "CARD:INSTANCE" and "MIG-CARDUUID/GI/CI". The name of a split card fits each of its instances.
func isNamed(card gpu.Card, name string) bool {
	name = strings.ToLower(name)
	starts := func(uuid string) bool {
		return len(name) > len("GPU-") && strings.HasPrefix(strings.ToLower(uuid), name)
	}
	if strings.HasSuffix(name, card.Bus) || starts(card.UUID) {
		return true
	}
	if !card.IsMIG() {
		index, instance, _ := strings.Cut(name, ":")
		return index == strconv.Itoa(card.Index) && !strings.Contains(instance, ".")
	}
	ids := strings.NewReplacer("gi", "", "ci", "").Replace(card.Part.Name)
	return starts(card.Part.CardUUID) || slices.Contains([]string{
		strconv.Itoa(card.Index), strconv.Itoa(card.Part.Card), card.Part.Place(),
		strings.ToLower("MIG-" + card.Part.CardUUID + "/" + ids),
	}, name)
}

// nameOf prefers the UUID, which still means this card after a reboot.
func nameOf(card gpu.Card) string {
	if card.IsMIG() {
		return cmp.Or(card.UUID, card.Part.Place())
	}
	return cmp.Or(card.UUID, strconv.Itoa(card.Index))
}

func namesOf(cards []gpu.Card) (names []string) {
	for _, card := range cards {
		names = append(names, nameOf(card))
	}
	return names
}

func cdiNames(devices []string) (names []string) {
	for _, device := range devices {
		if name, is := strings.CutPrefix(device, "nvidia.com/gpu="); is {
			names = append(names, name)
		}
	}
	return names
}
