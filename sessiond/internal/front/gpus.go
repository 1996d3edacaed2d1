package front

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

// share is the GPUs that a caller has. Docker is held to them only so that a mistake gets a clear answer:
// the container's slice closes all others, however they are asked for.
type share struct {
	all, own []gpu.Card
	advice   string // how to get more
}

// mentionsGPUs reports whether a share is needed at all.
func (c *creation) mentionsGPUs() bool {
	return len(c.requests) > 0 || slices.ContainsFunc(c.devices, func(d struct{ PathOnHost string }) bool {
		return strings.HasPrefix(d.PathOnHost, "/dev/nvidia")
	})
}

// hold makes a count mean the caller's own GPUs, and refuses the names of any others.
func (s share) hold(c *creation) (warning string, err error) {
	for _, device := range c.devices {
		if err := s.check(func(card gpu.Card) bool { return card.Path() == device.PathOnHost }); err != nil {
			return "", err
		}
	}
	for _, request := range c.requests {
		var driver string
		var count int
		var names []string
		var capabilities [][]string
		if err := errors.Join(request.get("Driver", &driver), request.get("Count", &count),
			request.get("DeviceIDs", &names), request.get("Capabilities", &capabilities)); err != nil {
			return "", err
		}
		if driver == "cdi" {
			names = cdiNames(names)
		} else if driver != "nvidia" && (driver != "" || !slices.Contains(slices.Concat(capabilities...), "gpu")) {
			continue
		}
		for _, name := range names {
			if err := s.check(func(card gpu.Card) bool { return isNamed(card, name) }); err != nil {
				return "", err
			}
		}
		switch {
		case count > len(s.own):
			return "", fmt.Errorf("the container asks for %d of your GPUs, but you have %s. %s",
				count, s.phrase(), s.advice)
		case count > 0 && len(names) == 0:
			request.set("Count", 0)
			request.set("DeviceIDs", namesOf(s.own[:count]))
		// "All" stays as it is. The container then has every node, and opens those that its slice allows at the time.
		case len(s.own) == 0 && (count < 0 || slices.Contains(names, "all")):
			warning = "you have no GPU now, so the container has none. " + s.advice
		}
	}
	return warning, nil
}

func (s share) check(named func(gpu.Card) bool) error {
	if i := slices.IndexFunc(s.all, named); i >= 0 && !slices.ContainsFunc(s.own, named) {
		return fmt.Errorf(`GPU %d is not yours: you have %s. Use "--gpus all" for all of your own. %s`,
			s.all[i].Index, s.phrase(), s.advice)
	}
	return nil
}

func (s share) phrase() string { return state.IndexesOf(s.own).Phrase() }

// isNamed knows the container toolkit's names: an index, "INDEX:INSTANCE" for MIG, a PCI address,
// and a UUID or its start.
func isNamed(card gpu.Card, name string) bool {
	index, instance, _ := strings.Cut(name, ":")
	return index == strconv.Itoa(card.Index) && !strings.Contains(instance, ".") ||
		strings.HasSuffix(strings.ToLower(name), card.Bus) ||
		len(name) > len("GPU-") && strings.HasPrefix(strings.ToLower(card.UUID), strings.ToLower(name))
}

func namesOf(cards []gpu.Card) (names []string) {
	for _, card := range cards {
		if card.UUID != "" { // it still means this card after a reboot
			names = append(names, card.UUID)
		} else {
			names = append(names, strconv.Itoa(card.Index))
		}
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
