package daemon

import (
	"context"
	"errors"
	"log/slog"
	"time"

	sdnotify "github.com/coreos/go-systemd/v22/daemon"
	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/report"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
)

const tidyInterval = 10 * time.Second

// supervise feeds systemd's watchdog for as long as the engine takes steps, until ctx ends or the bus goes away.
func supervise(ctx context.Context, bus *dbus.Conn, manager *gate.Systemd, e *engine.Engine) error {
	if watchdog, _ := sdnotify.SdWatchdogEnabled(false); watchdog > 0 {
		go every(ctx, watchdog/4, func() {
			if e.Ping(ctx) == nil {
				tellSystemd(sdnotify.SdNotifyWatchdog)
			}
		})
	}
	for bus.Connected() && manager.Connected() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-bus.Context().Done():
		case <-time.After(tidyInterval):
		}
	}
	return errors.New("lost the system bus")
}

// followStatus keeps the line that "systemctl status" shows up to date.
func followStatus(ctx context.Context, e *engine.Engine) {
	for shown := ""; ; tellSystemd("STATUS=" + shown) {
		s, err := e.Await(ctx, func(s *state.Snapshot) bool { return report.Summary(s) != shown })
		if err != nil {
			return
		}
		shown = report.Summary(s)
	}
}

func tellSystemd(state string) {
	if _, err := sdnotify.SdNotify(false, state); err != nil {
		slog.Warn("cannot notify systemd: " + err.Error())
	}
}

// on calls do for each signal, until ctx ends.
func on[T any](ctx context.Context, signals <-chan T, do func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			do()
		}
	}
}

func every(ctx context.Context, interval time.Duration, do func()) { on(ctx, time.Tick(interval), do) }
