package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// Launcher is an engine.Launcher. Each command is a service of systemd's, so the daemon needs no right to change
// users, and can restart. The service stays after the command's end, and keeps the exit status until it is pruned.
type Launcher struct {
	systemd       *gate.Systemd
	program, boot string
}

// NewLauncher returns a launcher whose services run this program.
func NewLauncher(manager *gate.Systemd) (*Launcher, error) {
	program, programErr := os.Executable()
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return &Launcher{manager, program, strings.TrimSpace(string(boot))}, errors.Join(programErr, bootErr)
}

// Boot is the kernel's name for this boot.
func (l *Launcher) Boot() string { return l.boot }

func unitOf(launch engine.Launch) string {
	return gate.DetachedUnit(launch.Task.Booking, launch.Batch.Key)
}

func property[T any](name string, value T) systemd.Property {
	return systemd.Property{Name: name, Value: dbus.MakeVariant(value)}
}

// Start gives systemd nothing that the user wrote but the key.
func (l *Launcher) Start(ctx context.Context, launch engine.Launch, by engine.Placing) error {
	b, unit := *by.Calendar.Get(launch.Task.Booking), unitOf(launch)
	if _, err := b.UID.LookUp(ctx); err != nil { // else a sweep would fail run by run while the directory is down
		return err
	}
	command := []string{l.program, api.RunnerCommand, launch.Batch.Key, strconv.Itoa(launch.Task.Index)}
	properties := append(credentials(launch.Batch.Credentials),
		systemd.PropDescription(fmt.Sprintf("Command of booking %d", b.ID)),
		systemd.PropExecStart(command, false), property("Environment", by.Describe(b).RunEnvironment()),
		property("User", b.UID.String()), systemd.PropSlice(process.SliceOf(b.UID)), by.Rule.UnitProperty(unit),
		systemd.PropRemainAfterExit(true),
		systemd.PropAfter("remote-fs.target", "nss-user-lookup.target"),
		// At a shutdown the daemon stops first, so that it starts nothing in place of this.
		systemd.PropBefore("sessiond.service"),
		property("TimeoutStopUSec", uint64(max(time.Duration(by.Policy.Strays.Grace), time.Second).Microseconds())),
		// As in a login.
		property("TasksMax", ^uint64(0)), property("OOMPolicy", "continue"), property("IgnoreSIGPIPE", false),
	)
	_, err := l.systemd.StartTransientUnitContext(ctx, unit, "fail", properties, nil)
	if isBusError(err, "UnitExists") {
		return nil
	}
	return err
}

func credentials(c booking.Credentials) []systemd.Property {
	groups := []string{}
	for _, gid := range c.Groups {
		groups = append(groups, fmt.Sprint(gid))
	}
	properties := []systemd.Property{property("SupplementaryGroups", groups), property("Nice", c.Nice)}
	if c.Group != nil {
		properties = append(properties, property("Group", fmt.Sprint(*c.Group)))
	}
	for name, limit := range c.Limits {
		properties = append(properties, property("Limit"+name, limit.Hard), property("Limit"+name+"Soft", limit.Soft))
	}
	return properties
}

func isBusError(err error, name string) bool {
	busErr, _ := errors.AsType[dbus.Error](err)
	return busErr.Name == "org.freedesktop.systemd1."+name
}

// Wait sleeps on the service's main process, and takes its status from systemd.
func (l *Launcher) Wait(ctx context.Context, launch engine.Launch) (*int, error) {
	const exited, signalBase = 1, 128 // CLD_EXITED; and as a shell has it
	var main *process.Handle
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		unit, err := l.systemd.GetAllPropertiesContext(ctx, unitOf(launch))
		pid, _ := unit["MainPID"].(uint32)
		if main != nil {
			if main.PID == int(pid) { // so the number was not yet another's when it was opened
				main.Wait()
				pause = time.Millisecond
			}
			main.Close()
			main = nil
		} else if pid != 0 {
			main, _ = process.Open(int(pid)) // else it has just ended
		}
		code, _ := unit["ExecMainCode"].(int32)
		status, _ := unit["ExecMainStatus"].(int32)
		switch {
		case pid != 0:
		case err != nil:
			return nil, err
		case code == exited:
			return new(int(status)), nil
		case code != 0:
			return new(signalBase + int(status)), nil
		case unit["LoadState"] != "loaded" || unit["ActiveState"] == "failed":
			return nil, nil
		}
		time.Sleep(pause)
	}
}

// Stop sends SIGTERM, and SIGKILL after the grace time.
func (l *Launcher) Stop(ctx context.Context, launch engine.Launch) error {
	_, err := l.systemd.StopUnitContext(ctx, unitOf(launch), "replace", nil)
	return err
}

// Prune removes the services whose commands have ended.
func (l *Launcher) Prune(ctx context.Context, keep func(api.BookingID) bool) error {
	units, err := l.systemd.ListUnitsByPatternsContext(ctx, nil, []string{gate.DetachedUnits})
	for _, unit := range units {
		var failure error
		switch {
		case keep(gate.Scope{Name: unit.Name}.Run()):
		case unit.SubState == "exited":
			_, failure = l.systemd.StopUnitContext(ctx, unit.Name, "replace", nil)
		case unit.SubState == "failed":
			failure = l.systemd.ResetFailedUnitContext(ctx, unit.Name)
		}
		err = errors.Join(err, failure)
	}
	return err
}
