package slow

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallsThatHangKeepOnlySoManyThreads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, thaw := NewPool(4), make(chan struct{})
		var started atomic.Int32
		ask := func(key string) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := Do(ctx, pool, key, func() (int, error) { started.Add(1); <-thaw; return 0, nil })
			return err
		}
		for i := range 200 {
			if err := ask(fmt.Sprint(max(0, i-100))); !errors.Is(err, ErrNoAnswer) {
				t.Fatalf("got %v", err)
			}
			if want := min(4, max(1, int32(i)-99)); started.Load() != want {
				t.Fatalf("after %d questions, %d calls hang, want %d", i+1, started.Load(), want)
			}
		}
		close(thaw)
		if err := ask("again"); err != nil {
			t.Error(err)
		}
	})
}

func TestSlowQuestionIsWaitedForOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Recent[string]
		get := func(wantValue string, wantWait time.Duration) {
			t.Helper()
			from := time.Now()
			value, _ := r.Get(Timing{Patience: time.Second, Timeout: 10 * time.Second},
				func(context.Context) (string, error) {
					time.Sleep(5 * time.Second)
					return "answer", nil
				})
			if value != wantValue || time.Since(from) != wantWait {
				t.Errorf("got %q after %s, want %q after %s", value, time.Since(from), wantValue, wantWait)
			}
		}
		get("", time.Second)
		get("", 0)
		time.Sleep(5 * time.Second)
		get("answer", 0)
		time.Sleep(time.Minute)
		get("", time.Second) // the last answer is too old
		time.Sleep(time.Minute)
	})
}
