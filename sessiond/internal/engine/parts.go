package engine

import (
	"context"
	"log/slog"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/notify"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

// Parts is all that the engine knows of the machine. A method that is marked slow is never called from the loop.
type Parts struct {
	Gate      Gate
	Store     Store
	Scanner   Scanner
	Clock     Clock
	Accounts  Accounts
	Processes holders.Processes
	Notifier  Notifier
	Meter     Meter
	Launcher  Launcher
	Log       *slog.Logger
}

// Gate makes the machine agree with a state. Any call may fail, and is then made again.
type Gate interface {
	// Publish writes what others read without asking the daemon: the device nodes and the module's fallback.
	Publish(*state.State) error

	// Users returns those who have a slice, or a rule from earlier.
	Users(context.Context) ([]api.UID, error)
	// SetUser sends a user's rule. Logins call it too, but never two at once for one user.
	SetUser(context.Context, api.UID, gate.Rule) error
	// CheckUser says why a rule that was sent will not last.
	CheckUser(api.UID, gate.Rule) error
	// Opens asks the kernel which GPUs a user's processes may open. It is slow.
	Opens(context.Context, *state.State, api.UID) (api.Indexes, error)

	// SetFloor lays the floor and confines the policy's units, or lifts all that if the policy only audits.
	// It returns the units that the machine does not have.
	SetFloor(context.Context, *state.State) (unknown []string, err error)
	// CheckFloor says why SetFloor is needed again.
	CheckFloor(s *state.State, unknown []string) error

	// Throttle holds other users back for an exclusive booking, and frees them when there is none. It leaves a
	// user as they are while it is not known whether they are exempt.
	Throttle(ctx context.Context, s *state.State, exempt func(api.UID) (is, known bool)) (Throttling, error)
}

// Throttling is who was held back before a call of Throttle, and after it.
type Throttling struct{ Before, After []api.UID }

// Store keeps what must outlive the daemon.
type Store interface {
	Load() (booking.Calendar, error)
	Save(booking.Calendar) error
	RecordKills([]api.Kill) error
	// BootTime is what the calendar's clock takes for the time of this boot, or zero if none was saved since.
	BootTime() time.Time
	SaveBootTime(time.Time) error
}

// Scanner finds the holders. It is slow, and is called once at a time.
type Scanner interface {
	Scan(context.Context, *state.State) (state.Scan, error)
}

// Meter reads each GPU's load, by its Address. It is slow, and leaves out what it could not read.
type Meter interface {
	Loads(context.Context, gpu.Inventory) map[string]api.Load
}

// Launcher runs the commands of detached runs. All but Boot are slow.
type Launcher interface {
	// Boot names this boot of the machine.
	Boot() string
	// Start starts a command, unless it has been started and not yet pruned.
	Start(context.Context, Launch, Placing) error
	// Wait returns a command's exit status once it has ended, or nil if the launcher does not know of it.
	Wait(context.Context, Launch) (*int, error)
	// Stop has a command ended, if it is there.
	Stop(context.Context, Launch) error
	// Prune forgets the commands that have ended, but for those to keep, and ends what they left running.
	Prune(ctx context.Context, keep func(api.BookingID) bool) error
}

// Launch is one command of a batch.
type Launch struct {
	Batch booking.Batch
	Task  booking.Task
}

// Clock tells the time of day, which may be wrong, and the time since the boot, which counts a suspend and
// cannot be set.
type Clock interface {
	Now() (wall time.Time, sinceBoot time.Duration)
}

// Accounts says whether a user is exempt. It is slow. With an error it could not tell.
type Accounts interface {
	Exemption(context.Context, api.Accounts, api.UID) (bool, error)
}

// Notifier delivers a notice, without waiting.
type Notifier interface {
	Send(n notify.Notice, command []string)
}
