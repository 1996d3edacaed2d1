package api

import (
	"context"
	"fmt"
	"strings"
)

// MaxSweep is how many commands a sweep can have.
const MaxSweep = 10_000

// RunnerCommand is the subcommand that systemd starts, as the user, for each detached run.
// Its arguments are the key and the run's index.
const RunnerCommand = "run-detached"

// NoticeDir has a file for each booking that has had a notice, named by its number. Runs copy it to their output.
const NoticeDir = RuntimeDir + "/notices"

// SubmitRequest asks for a detached run or a sweep. The commands do not cross the bus: the user keeps them in
// ~/.local/state/sessiond/runs/KEY, and only processes of that user read them.
type SubmitRequest struct {
	Each     BookRequest `json:"each"`
	Key      string      `json:"key"` // 26 capital letters and digits
	Sweep    bool        `json:"sweep,omitempty"`
	Runs     int         `json:"runs"`
	Parallel int         `json:"parallel,omitempty"` // 0 is no limit
}

// Batch is how far a detached run or a sweep has come.
type Batch struct {
	ID        BookingID `json:"id"`
	UID       UID       `json:"uid"`
	User      string    `json:"user"`
	Name      Text      `json:"name,omitempty"`
	Sweep     bool      `json:"sweep,omitempty"`
	Runs      int       `json:"runs"`
	Running   int       `json:"running"`
	Succeeded int       `json:"succeeded"`
	Failed    int       `json:"failed"` // also those that were interrupted or released
}

// Title is "sweep 12 (lr)", or "run 12".
func (b Batch) Title() string {
	title := "run " + b.ID.String()
	if b.Sweep {
		title = "sweep " + b.ID.String()
	}
	if b.Name != "" {
		title += " (" + b.Name.String() + ")"
	}
	return title
}

// Progress is "3 of 10 done, 1 failed, 2 running".
func (b Batch) Progress() string {
	return fmt.Sprintf("%d of %d done, %d failed, %d running", b.Succeeded+b.Failed, b.Runs, b.Failed, b.Running)
}

// RunEnvironment is the variables that tell a run's command of its booking.
func (b Booking) RunEnvironment() []string {
	return []string{
		"SESSIOND_BOOKING=" + b.ID.String(), "SESSIOND_GPUS=" + b.GPUs.String(),
		"SESSIOND_GPU_UUIDS=" + strings.Join(b.UUIDs, ","),
	}
}

// Submit enters a detached run or a sweep.
func (c *Client) Submit(ctx context.Context, request SubmitRequest) (Receipt, error) {
	if err := c.checkUnderstood(ctx, request.Each.Needs); err != nil {
		return Receipt{}, err
	}
	return result[Receipt](ctx, c.call(ctx, "Submit", Encode(request)))
}

// Share changes who else may open a booking's GPUs.
func (c *Client) Share(ctx context.Context, request ShareRequest) (Receipt, error) {
	return result[Receipt](ctx, c.call(ctx, "Share", Encode(request)))
}
