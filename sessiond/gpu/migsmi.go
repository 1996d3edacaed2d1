package gpu

import (
	"context"
	"encoding/xml"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// smiReport is what "nvidia-smi -q -x" says of MIG. Its --query options know only whole cards.
type smiReport struct {
	Cards []struct {
		Bus       string `xml:"id,attr"`
		UUID      string `xml:"uuid"`
		Instances []struct {
			smiInstance
			Number int    `xml:"index"`
			Total  string `xml:"fb_memory_usage>total"`
			Used   string `xml:"fb_memory_usage>used"`
		} `xml:"mig_devices>mig_device"`
		Processes []struct {
			smiInstance
			PID  int    `xml:"pid"`
			Used string `xml:"used_memory"`
		} `xml:"processes>process_info"`
	} `xml:"gpu"`
}

// smiInstance has "N/A" for a process on a whole card.
type smiInstance struct {
	GI string `xml:"gpu_instance_id"`
	CI string `xml:"compute_instance_id"`
}

func (i smiInstance) address(bus string) string {
	card := api.GPU{Bus: kernelBus(bus)}
	if gi, ci := figure(i.GI), figure(i.CI); gi != nil && ci != nil {
		card.Part.Name = instanceName(*gi, *ci)
	}
	return card.Address()
}

func readReport(ctx context.Context) (report smiReport, _ error) {
	text, err := runSMI(ctx, "-q", "-x")
	if xmlErr := xml.Unmarshal([]byte(text), &report); err == nil && xmlErr != nil {
		err = fmt.Errorf("nvidia-smi -q -x: %w", xmlErr)
	}
	return report, err // one failing GPU leaves the others' entries
}

func mebibytes(text string) *int { return figure(strings.TrimSuffix(strings.TrimSpace(text), "MiB")) }

// loads has no Percent, which the driver does not measure for an instance.
func (r smiReport) loads() map[string]api.Load {
	loads := map[string]api.Load{}
	for _, card := range r.Cards {
		for _, i := range card.Instances {
			loads[i.address(card.Bus)] = api.Load{MemoryUsedMiB: mebibytes(i.Used), MemoryTotalMiB: mebibytes(i.Total)}
		}
	}
	return loads
}

func (r smiReport) clients() map[Client]int {
	memory := map[Client]int{}
	for _, card := range r.Cards {
		for _, p := range card.Processes {
			if mib := mebibytes(p.Used); mib != nil {
				memory[Client{p.address(card.Bus), p.PID}] += *mib
			}
		}
	}
	return memory
}

// The lines of "nvidia-smi -L", which alone has an instance's UUID and profile.
var (
	listedCard     = regexp.MustCompile(`^GPU \d+: .*\(UUID: (\S+)\)`)
	listedInstance = regexp.MustCompile(`^\s+MIG (\S+)\s+Device\s+(\d+): \(UUID: (MIG-\S+)\)`)
)

// details joins the report to that list, by each card's UUID and each instance's number.
func (r smiReport) details(list string) Details {
	type place struct {
		card   string
		number int
	}
	listed, card := map[place]Detail{}, ""
	for line := range strings.Lines(list) {
		if fields := listedInstance.FindStringSubmatch(line); fields != nil {
			number, _ := strconv.Atoi(fields[2]) // the pattern has checked it
			listed[place{card, number}] = Detail{UUID: fields[3], Profile: fields[1], Number: number}
		} else if fields := listedCard.FindStringSubmatch(line); fields != nil {
			card = fields[1]
		} else if !strings.HasPrefix(line, " ") { // an error, in place of a card
			card = ""
		}
	}
	details := Details{}
	for _, card := range r.Cards {
		for _, i := range card.Instances {
			if detail, found := listed[place{card.UUID, i.Number}]; found {
				if total := mebibytes(i.Total); total != nil {
					detail.MemoryMiB = *total
				}
				details[i.address(card.Bus)] = detail
			}
		}
	}
	return details
}
