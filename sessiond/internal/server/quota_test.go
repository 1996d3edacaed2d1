package server

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestAFloodIsRefusedPastTheRateAndCostsNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q quotas
		want := func(what string, uid api.UID, metered bool, want int) {
			t.Helper()
			admitted := 0
			for range 1000 {
				if done, err := q.admit(uid, metered); err == nil {
					admitted++
					done()
				}
			}
			if admitted != want {
				t.Errorf("%s: %d calls were admitted, want %d", what, admitted, want)
			}
		}
		want("at first", 1000, true, 100)
		want("as a waiter", 1000, false, 1000)
		want("another user", 1001, true, 100)
		want("root", 0, true, 1000)
		time.Sleep(time.Second)
		want("a second later", 1000, true, 4)
	})
}
