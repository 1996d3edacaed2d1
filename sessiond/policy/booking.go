package policy

import (
	"context"
	"fmt"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// Overrun says when a process that outstays its booking is ended.
type Overrun string

// The values of booking.overrun.
const (
	WhenNeeded Overrun = "when-needed"
	AlwaysEnd  Overrun = "always"
	Never      Overrun = "never"
)

// QueueOrder says who is next in the queue.
type QueueOrder string

// The values of booking.queue.
const (
	Fair QueueOrder = "fair"
	FIFO QueueOrder = "fifo"
)

// Booking is the [booking] section.
type Booking struct {
	DefaultDuration       when.Duration       `toml:"default_duration" json:"default_duration"`
	MaxDuration           when.Duration       `toml:"max_duration" json:"max_duration"`
	Horizon               when.Duration       `toml:"horizon" json:"horizon"`
	MaxGPUs               int                 `toml:"max_gpus" json:"max_gpus"`
	WarnBefore            []when.Duration     `toml:"warn_before" json:"warn_before"`
	IdleRelease           when.Duration       `toml:"idle_release" json:"idle_release"`
	IdleLoadRelease       when.Duration       `toml:"idle_load_release" json:"idle_load_release"`
	IdleLoadPercent       int                 `toml:"idle_load_percent" json:"idle_load_percent"`
	Queue                 QueueOrder          `toml:"queue" json:"queue"`
	Overrun               Overrun             `toml:"overrun" json:"overrun"`
	ExclusiveBlocksLogins bool                `toml:"exclusive_blocks_logins" json:"exclusive_blocks_logins"`
	ExclusiveCPUPercent   int                 `toml:"exclusive_cpu_percent" json:"exclusive_cpu_percent"`
	Groups                map[string]Override `toml:"groups,omitempty" json:"groups,omitempty"`
	Users                 map[string]Override `toml:"users,omitempty" json:"users,omitempty"`
}

// Override is the limits that are set for a user or a group.
type Override struct {
	MaxGPUs     *int           `toml:"max_gpus,omitempty" json:"max_gpus,omitempty"`
	MaxDuration *when.Duration `toml:"max_duration,omitempty" json:"max_duration,omitempty"`
	Horizon     *when.Duration `toml:"horizon,omitempty" json:"horizon,omitempty"`
}

// Authority is the mode, with "auto" worked out from what is installed.
func (p Policy) Authority() Mode {
	switch {
	case p.Mode != ModeAuto:
		return p.Mode
	case slurm.Installed(p.Slurm.Config):
		return ModeSlurm
	}
	return ModeBooking
}

// LimitsOf asks NSS which overrides are a user's. Root has no limits.
func (b Booking) LimitsOf(ctx context.Context, uid api.UID) (booking.Limits, error) {
	if uid == 0 {
		return booking.Limits{}, nil
	}
	return b.limits(func(accounts api.Accounts) (bool, error) { return accounts.Include(ctx, uid) })
}

// limits takes each from the user's own section, else the most generous of their groups', else the general one.
func (b Booking) limits(isIn func(api.Accounts) (bool, error)) (booking.Limits, error) {
	limits := booking.Limits{MaxGPUs: b.MaxGPUs, MaxDuration: b.MaxDuration, Horizon: b.Horizon}
	for _, level := range []struct {
		overrides map[string]Override
		accounts  func(name string) api.Accounts
	}{
		{b.Groups, func(name string) api.Accounts { return api.Accounts{Groups: []string{name}} }},
		{b.Users, func(name string) api.Accounts { return api.Accounts{Users: []string{name}} }},
	} {
		var best Override
		for name, o := range level.overrides {
			if theirs, err := isIn(level.accounts(name)); err != nil {
				return limits, fmt.Errorf("your limits cannot be looked up, so try again later: %w", err)
			} else if theirs {
				best = Override{
					generous(best.MaxGPUs, o.MaxGPUs),
					generous(best.MaxDuration, o.MaxDuration),
					generous(best.Horizon, o.Horizon),
				}
			}
		}
		override(&limits.MaxGPUs, best.MaxGPUs)
		override(&limits.MaxDuration, best.MaxDuration)
		override(&limits.Horizon, best.Horizon)
	}
	return limits, nil
}

func generous[T int | when.Duration](a, b *T) *T {
	if a == nil || b != nil && *a != 0 && (*b == 0 || *b > *a) {
		return b
	}
	return a
}

func override[T int | when.Duration](limit, with *T) {
	if with != nil {
		*limit = *with
	}
}

// AdviceBook is for a user who has no GPU on a machine that is booked.
const AdviceBook = "To get one: sessiond book"

// DecideBooked places a login on a machine that is booked, for a user who is not exempt.
func DecideBooked(uid api.UID, calendar booking.Calendar) api.Placement {
	placement := api.Placement{Outcome: api.Confined, Reason: "you have no booking", Notes: []string{AdviceBook}}
	var active []string
	var next booking.Booking
	theirs := func(b booking.Booking) bool { return b.Admits(uid) && !b.Nested }
	for _, b := range calendar.Select(theirs) {
		if b.State == api.Active {
			active = append(active, fmt.Sprintf("booking %d lasts until %s", b.ID, endOf(b)))
		} else if next.ID == 0 || b.Start.Before(next.Start) {
			next = b
		}
	}
	switch {
	case active != nil:
		placement = api.Placement{Outcome: api.Booked, Reason: strings.Join(active, ", and ")}
	case next.State == api.Pending:
		placement.Reason, placement.Notes = fmt.Sprintf("booking %d is waiting until its GPUs are free", next.ID),
			[]string{"To see what it is waiting for: sessiond why"}
	case next.State == api.Queued:
		placement.Reason, placement.Notes = fmt.Sprintf("booking %d is still in the queue", next.ID),
			[]string{"To see your place: sessiond bookings"}
	case next.State == api.Scheduled:
		placement.Reason = fmt.Sprintf("booking %d starts at %s", next.ID, when.Format(next.Start))
	}
	if exclusive, found := calendar.Exclusive(); found && !exclusive.Admits(uid) {
		placement.Notes = []string{ExclusiveNotice(exclusive)}
	}
	return placement
}

func endOf(b booking.Booking) string {
	if b.Rolling { // its End keeps moving
		return "its command ends"
	}
	return when.Format(b.End)
}

// WholeMachine is the middle of HasMachine.
const WholeMachine = " has the whole machine until "

// HasMachine says who has an exclusive booking, as a clause.
func HasMachine(b booking.Booking) string {
	return b.User + WholeMachine + when.Format(b.End)
}

// ExclusiveNotice is for the other users.
func ExclusiveNotice(b booking.Booking) string {
	return HasMachine(b) + ". Until then your processes get only a small share of the CPUs."
}
