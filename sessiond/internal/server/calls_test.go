package server

import (
	"context"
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
