package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/nss"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

// publish makes the step's snapshot, and logs how its problems and warnings differ from the last one's.
func (l *loop) publish(last *state.Snapshot) {
	s, t := &state.Snapshot{State: l.state, Signals: l.signals}, l.target.Load()
	problems := l.problems()
	var lookupErr error
	for _, u := range l.users.all() {
		status := u.status()
		if status.exempt {
			s.Exempt = append(s.Exempt, u.uid)
		}
		if status.reloads < l.reloads {
			s.LookingUp = append(s.LookingUp, u.uid)
		}
		if status.hasSlice && !status.inForce(t, u.uid) {
			s.Due, problems = append(s.Due, u.uid), append(problems, status.err)
		}
		if !nss.Unknown(status.lookupErr) && status.hasSlice {
			lookupErr = cmp.Or(lookupErr, status.lookupErr) // one stands for all: it is the directory that is down
		}
		if slices.ContainsFunc(s.InForce().Leftovers, func(left booking.Leftover) bool { return left.UID == u.uid }) {
			problems = append(problems, status.proofErr)
		}
	}
	s.Problems, s.Warnings = lines(append(problems, lookupErr)), l.warnings()

	for _, problem := range without(s.Problems, last.Problems) {
		l.parts.Log.Error(problem)
	}
	for _, problem := range without(last.Problems, s.Problems) {
		l.parts.Log.Warn("no longer a problem: " + problem)
	}
	for _, warning := range without(s.Warnings, last.Warnings) {
		l.parts.Log.Warn(warning)
	}
	close(l.published.Swap(&published{s, make(chan struct{})}).replaced)
}

// failing reports whether something is to be tried again.
func (l *loop) failing() bool { return len(l.Snapshot().Problems) > 0 || len(l.Snapshot().Due) > 0 }

func (l *loop) problems() []error {
	s := &l.state
	problems := []error{s.InventoryErr, s.StoreErr, s.SaveErr, l.listing.err, l.floor.err, l.throttling.err}
	problems = append(problems, l.launches.problems()...)
	if errno, is := errors.AsType[syscall.Errno](s.SaveErr); !is || !errors.Is(l.files.err, errno) { // one full disk
		problems = append(problems, l.files.err)
	}
	if s.Holders.Err != nil {
		problems = append(problems, fmt.Errorf("the search for processes that use the GPUs failed: %w", s.Holders.Err))
	}
	return problems
}

func (l *loop) warnings() (warnings []string) {
	for _, name := range l.unmatched {
		warnings = append(warnings, "gpus.unmanaged: this machine has no GPU "+name)
	}
	for _, unit := range l.unknownUnits {
		key := "login.confine_units"
		if l.state.Policy.Services[unit] != nil {
			key = "services"
		}
		warnings = append(warnings, key+": this machine has no unit "+unit)
	}
	warnings = append(warnings, l.state.ServiceWarnings()...)
	for _, bus := range l.state.Outdated {
		warnings = append(warnings, "the driver does not answer for the GPU at "+bus+"; its last answer is used")
	}
	if l.clock.doubt() != 0 && len(l.state.InForce().Bookings) > 0 {
		warnings = append(warnings, fmt.Sprintf("the clock has been changed; bookings will follow the new time "+
			"if it is not changed again within %s", settleTime))
	}
	if l.killErr != nil {
		warnings = append(warnings, `the last signals to processes could not be saved for "sessiond why": `+
			l.killErr.Error())
	}
	return warnings
}

func lines(errs []error) (unique []string) {
	if err := errors.Join(errs...); err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			if !slices.Contains(unique, line) {
				unique = append(unique, line)
			}
		}
	}
	return unique
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(line string) bool { return slices.Contains(some, line) })
}
