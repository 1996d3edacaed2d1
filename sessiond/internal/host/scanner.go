package host

import (
	"context"
	"slices"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/jobs"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

const logind = "org.freedesktop.login1"

// Scanner is an engine.Scanner.
type Scanner struct {
	bus      *dbus.Conn
	accounts *Accounts
	jobs     *jobs.Registry

	processes holders.Scanner
	seats     slow.Recent[[]api.UID]
}

// NewScanner returns a scanner that asks logind over bus.
func NewScanner(bus *dbus.Conn, accounts *Accounts, jobs *jobs.Registry) *Scanner {
	return &Scanner{bus: bus, accounts: accounts, jobs: jobs, processes: holders.Scanner{Control: gpu.Control}}
}

// Scan finds the holders. It asks logind and Slurm only where their answer would decide.
func (sc *Scanner) Scan(ctx context.Context, s *state.State) (scan state.Scan, err error) {
	sc.processes.UVM = api.Device{Major: s.Inventory.Shared[gpu.UVM]}
	sc.processes.Indirect = s.Inventory.Indirect()
	if scan.Findings, err = sc.processes.Scan(s.Inventory.Nodes()); err != nil {
		return scan, err
	}
	// The daemon's own nvidia-smi is no news.
	scan.Holders = slices.DeleteFunc(scan.Holders, func(p holders.Process) bool {
		return p.Place.Leaf() == "sessiond.service"
	})
	var users []api.UID
	var display, container bool
	for _, p := range scan.Holders {
		users = append(users, p.Users()...)
		display, container = display || p.Display, container || p.Place.Container() != ""
	}
	scan.Accounts = sc.accounts.Recent(s.Policy.Exempt.Accounts, users)
	if display {
		seated, err := sc.seats.Get(slow.Timing{Patience: time.Second, Timeout: 5 * time.Second}, sc.listSeated)
		scan.Seated, scan.SeatsKnown = seated, err == nil
	}
	if container {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		var claims []jobs.Claim
		claims, scan.JobsKnown = sc.jobs.Claims(ctx, s)
		for _, claim := range claims {
			scan.JobGPUs = append(scan.JobGPUs, claim.GPUs...)
		}
	}
	return scan, nil
}

func (sc *Scanner) listSeated(ctx context.Context) (seated []api.UID, _ error) {
	var sessions []struct {
		ID         string
		UID        uint32
		User, Seat string
		Path       dbus.ObjectPath
	}
	call := sc.bus.Object(logind, "/org/freedesktop/login1").CallWithContext(ctx, logind+".Manager.ListSessions", 0)
	err := call.Store(&sessions)
	for _, session := range sessions {
		if session.Seat != "" {
			seated = append(seated, api.UID(session.UID))
		}
	}
	return seated, err
}
