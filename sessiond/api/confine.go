package api

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
)

// LoginScope makes up a name for the scope of a login that logind has given none.
func LoginScope(pid int) string { return fmt.Sprintf("sessiond-%d-%06x.scope", pid, rand.IntN(1<<24)) }

// Confine moves a login's process into a scope under its user's slice that opens no GPU. It is for the module, when
// no daemon answers. A daemon that starts later gives the scope its user's rule.
func Confine(ctx context.Context, login Login) error {
	type entry struct{ Device, Access string }
	type property struct {
		Name  string
		Value dbus.Variant
	}
	floor, err := os.ReadFile(FloorFile)
	if err != nil {
		return err
	}
	var allowed []entry // on the scope too, since the slice may still have a booking that has run out
	for line := range strings.Lines(string(floor)) {
		var e entry
		if _, err := fmt.Sscanf(line, "DeviceAllow=%s %s", &e.Device, &e.Access); err == nil {
			allowed = append(allowed, e)
		}
	}
	scope := LoginScope(login.PID)
	properties := []property{
		{"Description", dbus.MakeVariant("Login of user " + login.UID.String())},
		{"Slice", dbus.MakeVariant("user-" + login.UID.String() + ".slice")},
		{"PIDs", dbus.MakeVariant([]uint32{uint32(login.PID)})},
		{"DeviceAllow", dbus.MakeVariant(allowed)},
		{"TasksMax", dbus.MakeVariant(^uint64(0))},
		{"CollectMode", dbus.MakeVariant("inactive-or-failed")},
	}
	conn, err := ConnectBus(ctx)
	if err != nil {
		return fmt.Errorf("connecting to systemd: %w", err)
	}
	defer conn.Close()
	var noOtherUnits []struct {
		Name       string
		Properties []property
	}
	const systemd = "org.freedesktop.systemd1"
	call := conn.Object(systemd, "/org/freedesktop/systemd1").CallWithContext(ctx,
		systemd+".Manager.StartTransientUnit", 0, scope, "fail", properties, noOtherUnits)
	for err = call.Err; err == nil; err = ctx.Err() { // systemd answers before it moves the process
		if cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", login.PID)); inScope(string(cgroups), scope) {
			return nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	return fmt.Errorf("starting %s: %w", scope, err)
}

// inScope goes by the hierarchy that filters devices.
func inScope(cgroups, scope string) bool {
	hierarchy := "0::"
	if strings.Contains(cgroups, ":devices:") {
		hierarchy = ":devices:"
	}
	for line := range strings.Lines(cgroups) {
		if strings.Contains(line, hierarchy) && strings.HasSuffix(line, "/"+scope+"\n") {
			return true
		}
	}
	return false
}
