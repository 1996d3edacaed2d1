package server

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/caller"
)

func TestNothingOfAPlacedCallerIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var placed placedCallers
		placed.add(":1.7", caller.Caller{PID: 42})
		placed.add(":1.8", caller.Caller{PID: 43})
		expiry := placed.bySender[":1.7"].expiry
		if c, known := placed.take(":1.7"); !known || c.PID != 42 {
			t.Errorf("took %v, %v", c, known)
		}
		if expiry.Stop() {
			t.Error("the timer of a caller who has made the second call still runs")
		}
		time.Sleep(api.MaxTimeout + time.Second)
		if _, known := placed.take(":1.8"); known {
			t.Error("a caller who never made the second call is still known")
		}
	})
}
