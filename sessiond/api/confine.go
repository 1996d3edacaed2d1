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

// Confine moves this process into a scope under a user's slice that opens no GPU. It is for the module, when no
// daemon answers. A daemon that starts later gives the scope its user's rule.
func Confine(ctx context.Context, uid UID) error {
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
	scope := fmt.Sprintf("sessiond-%d-%x.scope", os.Getpid(), rand.Uint32())
	properties := []property{
		{"Description", dbus.MakeVariant("Login of user " + uid.String())},
		{"Slice", dbus.MakeVariant("user-" + uid.String() + ".slice")},
		{"PIDs", dbus.MakeVariant([]uint32{uint32(os.Getpid())})},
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
		if cgroups, _ := os.ReadFile("/proc/self/cgroup"); inScope(string(cgroups), scope) {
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
