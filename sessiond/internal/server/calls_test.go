package server

import (
	"context"
	"errors"
	"testing"

	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/caller"
)

// The service has nothing behind it, so a call that got past the check would panic.
func TestOnlyRootMayPlaceReloadOrReap(t *testing.T) {
	s := &service{ctx: t.Context(), identify: func(context.Context, dbus.Sender) (caller.Caller, error) {
		return caller.Caller{UID: 1000}, nil
	}}
	_, place := s.PlaceLogin("", "{}")
	_, reload := s.ReloadPolicy("")
	_, reap := s.Reap("", false)
	_, dryRun := s.Reap("", true)
	for i, err := range []*dbus.Error{place, s.RecordLogin("", "{}"), reload, reap, dryRun} {
		if err == nil || err.Name != api.ErrorDenied {
			t.Errorf("call %d: got %v", i, err)
		}
	}
}

func TestCallerThatPlacedALoginIsKnownForOneCallAfterItHangsUp(t *testing.T) {
	s := &service{ctx: t.Context(), identify: func(context.Context, dbus.Sender) (caller.Caller, error) {
		return caller.Caller{}, errors.New("no such name")
	}}
	pidOf := func(sender dbus.Sender) (pid int) {
		_ = s.handle(sender, rootOnly, func(_ context.Context, c caller.Caller) error { pid = c.PID; return nil })
		return pid
	}
	s.placed.add(":1.7", caller.Caller{PID: 42})
	if other, first, second := pidOf(":1.8"), pidOf(":1.7"), pidOf(":1.7"); other != 0 || first != 42 || second != 0 {
		t.Errorf("another connection was taken for process %d, and the caller for %d and then %d", other, first, second)
	}
}
