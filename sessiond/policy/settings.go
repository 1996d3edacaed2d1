package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// setting checks one key's value, and stores it.
type setting func(value *unstable.Node) error

// check judges one string of a value.
type check func(text string) error

func (p *Policy) settings() map[string]setting {
	return map[string]setting{
		"mode":                 oneOf(&p.Mode, ModeAuto, ModeSlurm, ModeBooking),
		"enforce":              flag(&p.Enforce),
		"notify_command":       command(&p.NotifyCommand),
		"log_level":            oneOf(&p.LogLevel, LogDebug, LogInfo, LogWarning),
		"exempt.users":         list(&p.Exempt.Users, accountName),
		"exempt.groups":        list(&p.Exempt.Groups, accountName),
		"exempt.units":         list(&p.Exempt.Units, unitGlob),
		"gpus.unmanaged":       list(&p.GPUs.Unmanaged, gpu.CheckName),
		"gpus.allow_control":   flag(&p.GPUs.AllowControl),
		"gpus.amd":             flag(&p.GPUs.AMD),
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

		"booking.default_duration":        duration(&p.Booking.DefaultDuration, time.Second),
		"booking.max_duration":            duration(&p.Booking.MaxDuration, 0),
		"booking.horizon":                 duration(&p.Booking.Horizon, 0),
		"booking.max_gpus":                number(&p.Booking.MaxGPUs, 0, mostGPUs),
		"booking.warn_before":             durations(&p.Booking.WarnBefore),
		"booking.idle_release":            duration(&p.Booking.IdleRelease, 0),
		"booking.idle_load_release":       duration(&p.Booking.IdleLoadRelease, 0),
		"booking.idle_load_percent":       number(&p.Booking.IdleLoadPercent, 1, 100),
		"booking.queue":                   oneOf(&p.Booking.Queue, Fair, FIFO),
		"booking.overrun":                 oneOf(&p.Booking.Overrun, WhenNeeded, AlwaysEnd, Never),
		"booking.exclusive_blocks_logins": flag(&p.Booking.ExclusiveBlocksLogins),
		"booking.exclusive_cpu_percent":   number(&p.Booking.ExclusiveCPUPercent, 1, 100),
		"strays.action":                   oneOf(&p.Strays.Action, Report, Kill),
		"strays.containers":               oneOf(&p.Strays.Containers, Report, Kill),
		"strays.interval":                 duration(&p.Strays.Interval, time.Second),
		"strays.grace":                    duration(&p.Strays.Grace, 0),
	}
}

const mostGPUs = 248 // that the driver has minors for

var (
	overrideSection = regexp.MustCompile(`^booking\.(users|groups)(\..+)?$`)
	overrideKey     = regexp.MustCompile(`^booking\.(users|groups)\.(.+)\.(\w+)$`)
)

// overrideSetting returns the setting for a key under [booking.users.NAME] or [booking.groups.NAME], or nil.
func (p *Policy) overrideSetting(key string) setting {
	parts := overrideKey.FindStringSubmatch(key)
	if parts == nil {
		return nil
	}
	overrides, name := &p.Booking.Groups, parts[2]
	if parts[1] == "users" {
		overrides = &p.Booking.Users
	}
	return func(value *unstable.Node) (err error) {
		if *overrides == nil {
			*overrides = map[string]Override{}
		}
		switch o := (*overrides)[name]; parts[3] {
		case "max_gpus":
			o.MaxGPUs = new(int)
			(*overrides)[name], err = o, number(o.MaxGPUs, 0, mostGPUs)(value)
		case "max_duration":
			o.MaxDuration = new(when.Duration)
			(*overrides)[name], err = o, duration(o.MaxDuration, 0)(value)
		case "horizon":
			o.Horizon = new(when.Duration)
			(*overrides)[name], err = o, duration(o.Horizon, 0)(value)
		default:
			err = errors.New("only max_gpus, max_duration and horizon can be set for a user or a group; " +
				"put other keys under [booking]")
		}
		return cmp.Or(accountName(name), err)
	}
}

func number(field *int, least, most int) setting {
	return func(value *unstable.Node) (err error) {
		*field, err = strconv.Atoi(string(value.Data))
		if err != nil || value.Kind != unstable.Integer || *field < least || *field > most {
			return fmt.Errorf("must be a whole number from %d to %d, without quotes", least, most)
		}
		return nil
	}
}

func duration(field *when.Duration, least time.Duration) setting {
	return func(value *unstable.Node) error {
		if value.Kind != unstable.String && value.Kind != unstable.Integer {
			return errors.New(`must be a length of time in quotes, such as "90m" or "2d"`)
		}
		if err := field.UnmarshalText(value.Data); err != nil {
			return fmt.Errorf("%w, in quotes", err)
		}
		if *field < when.Duration(least) {
			return fmt.Errorf("must be at least %q", when.Duration(least))
		}
		return nil
	}
}

func durations(field *[]when.Duration) setting {
	return func(value *unstable.Node) error {
		if value.Kind != unstable.Array {
			return errors.New(`must be a list, such as ["1h", "5m"]`)
		}
		*field = []when.Duration{}
		for items := value.Children(); items.Next(); {
			*field = append(*field, 0)
			if err := duration(&(*field)[len(*field)-1], time.Second)(items.Node()); err != nil {
				return err
			}
		}
		return nil
	}
}

func command(field *[]string) setting {
	return func(value *unstable.Node) error {
		err := list(field, func(string) error { return nil })(value)
		if err != nil || len(*field) > 0 && !filepath.IsAbs((*field)[0]) ||
			strings.Contains(strings.Join(*field, ""), "\x00") {
			return errors.New(`must be a list of a program's full path and its arguments, ` +
				`such as ["/usr/local/bin/to-chat", "--room", "gpus"]`)
		}
		return nil
	}
}

func oneOf[T ~string](field *T, valid ...T) setting {
	return func(value *unstable.Node) error {
		if value.Kind != unstable.String {
			return fmt.Errorf("must be one of %q", valid)
		}
		if !slices.Contains(valid, T(value.Data)) {
			return fmt.Errorf("%.80q is not one of %q; did you mean %q?",
				value.Data, valid, nearest(string(value.Data), valid))
		}
		*field = T(value.Data)
		return nil
	}
}

func flag(field *bool) setting {
	return func(value *unstable.Node) error {
		if value.Kind != unstable.Bool {
			return errors.New("must be true or false, without quotes")
		}
		*field = string(value.Data) == "true"
		return nil
	}
}

func optional(field *string, valid check) setting {
	return func(value *unstable.Node) error {
		if value.Kind != unstable.String {
			return errors.New("must be text in quotes")
		}
		if *field = string(value.Data); *field == "" {
			return nil
		}
		return valid(*field)
	}
}

func list(field *[]string, valid check) setting {
	return func(value *unstable.Node) error {
		notList := errors.New(`must be a list of names in quotes, such as ["a", "b"]`)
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
