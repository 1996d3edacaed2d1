package requests

import (
	"context"
	"errors"
	"os/exec"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/caller"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

func TestUserWithoutAnAccountCannotBook(t *testing.T) {
	s := &state.State{Config: state.Config{Policy: policy.Default()}}
	if b, err := newBooking(t.Context(), s, caller.Caller{UID: 2_000_000_123}, api.BookRequest{}); err == nil {
		t.Errorf("got %+v", b)
	}
}

func TestRunThatEndsWhileItsUserIsLookedUpIsNotMoved(t *testing.T) {
	run := exec.CommandContext(t.Context(), "sleep", "1h")
	if err := run.Start(); err != nil {
		t.Fatal(err)
	}
	p, err := process.Open(run.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	id, _ := p.ID()
	s := &state.State{Config: state.Config{Mode: policy.ModeBooking}}
	s.Calendar.Bookings = []booking.Booking{{ID: 1, State: api.Active, Process: id}}

	moves := 0
	try := func(duringLookup func()) error {
		return enter(t.Context(), func(_ context.Context, _ api.UID, place func(engine.Placing) error) error {
			duringLookup()
			return place(engine.Placing{State: s})
		}, 1000, p, 1, func(gate.Rule) error { moves++; return nil })
	}
	alive := try(func() {})
	ended := try(func() { _, _ = run.Process.Kill(), run.Wait() })
	if alive != nil || !errors.Is(ended, process.ErrEnded) || moves != 1 {
		t.Errorf("got %v, then %v, and %d moves", alive, ended, moves)
	}
}
