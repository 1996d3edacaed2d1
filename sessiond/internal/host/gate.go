// Package host is the real machine behind the engine's interfaces: systemd, the kernel, NSS and the disk.
package host

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/probe"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

// Gate is an engine.Gate.
type Gate struct {
	Systemd *gate.Systemd
	Gate    *gate.Gate

	reloadDue, liftDue bool // the files alone do not show that these failed halfway
}

// Publish writes the nodes, the fallback, and the list of the bookings that have begun.
func (*Gate) Publish(s *state.State) error {
	var begun []api.BookingID
	for _, b := range s.InForce().Select(booking.Booking.Begun) {
		begun = append(begun, b.ID)
	}
	return errors.Join(
		s.Inventory.MakeNodes(s.CardsInUse()),
		gate.MakeProbeNodesBeside(s.Inventory.Select(true), s.Inventory.Select(false)),
		durable.WriteDocument(api.FallbackFile, s.Fallback(), 0o600),
		durable.Replace(api.ExemptFile, s.Policy.Fallback(s.Mode).ExemptLines(), 0o600),
		durable.WriteDocument(api.BegunFile, begun, 0o644))
}

// Users returns all but root whose slice is loaded, or still has a rule from earlier.
func (g *Gate) Users(ctx context.Context) ([]api.UID, error) { return g.Gate.Users(ctx) }

// SetUser applies a rule to a user's slice and scopes.
func (g *Gate) SetUser(ctx context.Context, uid api.UID, rule gate.Rule) error {
	return g.Gate.ResendUser(ctx, uid, rule)
}

// CheckUser makes sure that the rule will outlast a reload of systemd.
func (*Gate) CheckUser(uid api.UID, rule gate.Rule) error { return gate.CheckUser(uid, rule) }

// Opens sends a child into a user's slice.
func (*Gate) Opens(ctx context.Context, s *state.State, uid api.UID) (api.Indexes, error) {
	return probe.Slice(ctx, s.Inventory, uid)
}

// SetFloor lays the floor and confines the policy's units, or lifts every filter if the policy only audits.
func (g *Gate) SetFloor(ctx context.Context, s *state.State) (unknown []string, err error) {
	if !s.Policy.Enforce && (g.liftDue || gate.FloorIsLaid()) {
		err = g.Gate.Lift(ctx, s.Inventory)
		g.liftDue = err != nil
	} else if s.Policy.Enforce && (g.reloadDue || gate.CheckUnits(nil, gate.Rule{}) != nil) {
		if err = gate.LayFloor(); err == nil {
			err = g.Systemd.ReloadContext(ctx)
		}
		g.reloadDue = err != nil
	}
	units, rule := s.RuledUnits()
	unknown, unitsErr := g.Gate.ConfineUnits(ctx, units, rule, s.Inventory)
	return unknown, errors.Join(err, unitsErr)
}

// CheckFloor reads the drop-ins of the floor and of the confined units.
func (*Gate) CheckFloor(s *state.State, unknown []string) error {
	if !s.Policy.Enforce {
		return nil
	}
	units, rule := s.RuledUnits()
	units = slices.DeleteFunc(units, func(unit string) bool { return slices.Contains(unknown, unit) })
	return gate.CheckUnits(units, rule)
}

// Throttle keeps other users to a share of the CPUs while a booking is exclusive, and frees them when none is.
func (g *Gate) Throttle(
	ctx context.Context, s *state.State, exempt func(api.UID) (bool, bool),
) (engine.Throttling, error) {
	before := gate.Throttled()
	var users []api.UID
	var units []string
	if b, exclusive := s.Exclusive(); exclusive {
		// One who has left keeps their share, or each cron job would change everyone's.
		users = slices.Compact(slices.Sorted(slices.Values(append(gate.Present(), before...))))
		users = slices.DeleteFunc(users, func(uid api.UID) bool {
			is, known := exempt(uid)
			return b.Admits(uid) || is || !known && !slices.Contains(before, uid)
		})
		units = s.ConfinedUnits()
	}
	total := gate.OneCPU * gate.Quota(runtime.NumCPU()*s.Policy.Booking.ExclusiveCPUPercent) / 100
	err := g.Gate.Throttle(ctx, users, units, total)
	return engine.Throttling{Before: before, After: gate.Throttled()}, err
}
