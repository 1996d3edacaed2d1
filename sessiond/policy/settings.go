package policy

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// setting checks one key's value, and stores it.
type setting func(value *unstable.Node) error

// check judges one string of a value.
type check func(text string) error

func (p *Policy) settings() map[string]setting {
	return map[string]setting{
		"mode":                 oneOf(&p.Mode, ModeAuto, ModeSlurm),
		"log_level":            oneOf(&p.LogLevel, LogDebug, LogInfo, LogWarning),
		"exempt.users":         list(&p.Exempt.Users, accountName),
		"exempt.groups":        list(&p.Exempt.Groups, accountName),
		"gpus.unmanaged":       list(&p.GPUs.Unmanaged, gpu.CheckName),
		"gpus.allow_control":   flag(&p.GPUs.AllowControl),
		"login.without_job":    oneOf(&p.Login.WithoutJob, Confine, Deny),
		"login.confine_units":  list(&p.Login.ConfineUnits, unitName),
		"slurm.adopt":          oneOf(&p.Slurm.Adopt, Always, OnRequest),
		"slurm.several_jobs":   oneOf(&p.Slurm.SeveralJobs, Newest, Confine, Deny),
		"slurm.adopt_failure":  oneOf(&p.Slurm.AdoptFailure, Confine, Deny),
		"slurm.lookup_failure": oneOf(&p.Slurm.LookupFailure, Confine, Deny),
		"slurm.x11":            flag(&p.Slurm.X11),
		"slurm.join_container": flag(&p.Slurm.JoinContainer),
		"slurm.services":       list(&p.Slurm.Services, serviceName),
		"slurm.node_name":      optional(&p.Slurm.NodeName, plainName),
		"slurm.config":         optional(&p.Slurm.Config, absolutePath),
	}
}

func oneOf[T ~string](field *T, valid ...T) setting {
	return func(value *unstable.Node) error {
		if value.Kind != unstable.String {
			return fmt.Errorf("want one of %q", valid)
		}
		if !slices.Contains(valid, T(value.Data)) {
			return fmt.Errorf("%.80q is not one of %q; did you mean %q?", value.Data, valid, nearest(string(value.Data), valid))
		}
		*field = T(value.Data)
		return nil
	}
}

func flag(field *bool) setting {
	return func(value *unstable.Node) error {
		if value.Kind != unstable.Bool {
			return errors.New("want true or false, without quotes")
		}
		*field = string(value.Data) == "true"
		return nil
	}
}

func optional(field *string, valid check) setting {
	return func(value *unstable.Node) error {
		if value.Kind != unstable.String {
			return errors.New("want text in quotes")
		}
		if *field = string(value.Data); *field == "" {
			return nil
		}
		return valid(*field)
	}
}

func list(field *[]string, valid check) setting {
	return func(value *unstable.Node) error {
		notList := errors.New(`want a list of names in quotes, as in ["a", "b"]`)
		if value.Kind != unstable.Array {
			return notList
		}
		*field = []string{}
		for items := value.Children(); items.Next(); {
			item := items.Node()
			if err := valid(string(item.Data)); err != nil && item.Kind != unstable.Array {
				return err
			}
			if item.Kind != unstable.String {
				return notList
			}
			*field = append(*field, string(item.Data))
		}
		return nil
	}
}

// accountName allows inner spaces, which Active Directory's groups have.
func accountName(name string) error {
	if name == "" || name != strings.TrimSpace(name) || strings.ContainsAny(name, ",:\x00\n") || strings.ContainsAny(name[:1], "%@") {
		return fmt.Errorf(`%.80q is not a name; give each by itself, as in ["a", "b"]`, name)
	}
	return nil
}

var plainPattern = regexp.MustCompile(`^[\w.-]{1,200}$`)

func plainName(name string) error {
	if !plainPattern.MatchString(name) {
		return fmt.Errorf("%.80q is not one name of letters, digits, dots and dashes", name)
	}
	return nil
}

func serviceName(name string) error {
	if slices.Contains([]string{"cron", "crond", "atd"}, name) {
		return fmt.Errorf("%s is never adopted: its jobs would end with whichever Slurm job was running", name)
	}
	return plainName(name)
}

func absolutePath(path string) error {
	if !filepath.IsAbs(path) {
		return fmt.Errorf(`%.80q is not a full path, such as "/opt/slurm/etc/slurm.conf"`, path)
	}
	return nil
}

var (
	unitPattern = regexp.MustCompile(`^[\w:.\\][\w:.\\@-]{0,200}\.(service|slice)$`)
	// Closing the GPUs on these would take them from jobs, from root, or from exempt users.
	vitalUnits = regexp.MustCompile(`^((slurmd|sessiond|sshd?|user)(@.*)?\.service|(system|user|user-\d+)\.slice)$`)
)

func unitName(name string) error {
	switch {
	case !unitPattern.MatchString(name):
		return fmt.Errorf(`%.80q is not a service or a slice; give its full name, such as "jupyterhub.service"`, name)
	case strings.HasSuffix(name, "@.service"):
		return fmt.Errorf("%q is a template; name the slice of its instances, which \"systemctl status\" shows", name)
	case vitalUnits.MatchString(name):
		return fmt.Errorf("%q cannot be confined: jobs or administrators would lose their GPUs", name)
	}
	return nil
}
