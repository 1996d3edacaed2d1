package policy

import (
	"cmp"
	"errors"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// servicesSection has a key for each unit that is assigned GPUs.
const servicesSection = "services"

// serviceSetting returns the setting for a key under [services], or nil.
func (p *Policy) serviceSetting(key string) setting {
	unit, is := strings.CutPrefix(key, servicesSection+".")
	if !is {
		return nil
	}
	return func(value *unstable.Node) error {
		var gpus []string
		if err := cmp.Or(unitName(unit), list(&gpus, gpu.CheckName)(value)); err != nil {
			return err
		}
		if len(gpus) == 0 {
			return errors.New("list at least one GPU. To give a unit no GPU, put it in login.confine_units instead")
		}
		if p.Services == nil {
			p.Services = map[string][]string{}
		}
		p.Services[unit] = append(p.Services[unit], gpus...) // it can be there twice: with quotes, and without
		return nil
	}
}
