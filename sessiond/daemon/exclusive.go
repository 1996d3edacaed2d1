package daemon

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// throttle keeps other users to a share of the CPUs while a booking is exclusive, and frees them when none is.
func (d *daemon) throttle(ctx context.Context, v *view) error {
	before := gate.Throttled()
	b, exclusive := v.inForce().Exclusive()
	exclusive = exclusive && v.policy.Enforce
	var users []api.UID
	var units []string
	if exclusive {
		// One who has left keeps their share, or each cron job would change everyone's.
		users = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(append(gate.Present(), before...)))), func(uid api.UID) bool {
			return uid == b.UID || d.gate.Frees(uid)
		})
		units = v.policy.Login.ConfineUnits
	}
	err := d.gate.Throttle(ctx, users, units, gate.OneCPU*gate.Quota(runtime.NumCPU()*v.policy.Booking.ExclusiveCPUPercent)/100)
	after := gate.Throttled()
	for _, uid := range after {
		if exclusive && !slices.Contains(before, uid) {
			d.tell(notice{Event: "exclusive", UID: uid, Booking: b.ID}, "%s", policy.ExclusiveNotice(b))
		}
	}
	for _, uid := range before {
		if !slices.Contains(after, uid) {
			d.tell(notice{Event: "shared", UID: uid}, "Your processes have the CPUs again.")
		}
	}
	return err
}

// disturbances tells the booker of an exclusive booking what it does not hold back.
func (d *daemon) disturbances(v *view, b booking.Booking) string {
	var exempt []string
	for _, uid := range gate.Present() {
		if uid != b.UID && d.gate.Frees(uid) {
			exempt = append(exempt, uid.Name())
		}
	}
	users := "exempt users"
	if exempt != nil {
		users += " (here now: " + strings.Join(exempt, ", ") + ")"
	}
	containers := "root's containers"
	if running := process.CountContainers(); running > 0 {
		containers += fmt.Sprintf(" (running now: %d)", running)
	}
	return fmt.Sprintf("What can still disturb you: root and its services, %s, %s, and other users' %d%% of the CPUs.",
		users, containers, v.policy.Booking.ExclusiveCPUPercent)
}
