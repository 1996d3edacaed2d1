package daemon

import (
	"context"
	"os"
	"time"

	notify "github.com/coreos/go-systemd/v22/daemon"
)

const (
	tickInterval = time.Second
	// restInterval is the longest that the daemon sleeps. It then looks at the drivers, and retries what has failed.
	restInterval = 10 * time.Second
)

// loop runs until ctx ends or the bus goes away.
func (d *daemon) loop(ctx context.Context, hangups <-chan os.Signal, newUsers <-chan struct{}) {
	deviceEvents, err := watchDevices()
	if err != nil {
		d.log.warnf("new drivers are noticed only every %s: %v", restInterval, err)
	}
	longest := restInterval
	if watchdog, _ := notify.SdWatchdogEnabled(false); watchdog > 0 {
		longest = min(longest, watchdog/3)
	}
	var lastEvent, lastRound time.Time
	due := time.Now().Add(tickInterval)
	for d.bus.Connected() && d.systemd.Connected() {
		soon := tickInterval
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			_ = d.reload(ctx) // it logs why
		case <-newUsers:
			d.admitNewUsers(ctx)
		case <-deviceEvents:
			lastEvent, soon = time.Now(), tickInterval/5
		case <-d.woken:
		case <-time.After(time.Until(due)):
			// A driver can register its devices well after its event.
			alert, round := time.Since(lastEvent) < restInterval, time.Since(lastRound) > restInterval-tickInterval/2
			if alert || round {
				d.followDrivers(ctx, round && d.health.Load().retry)
			}
			if round {
				lastRound = time.Now()
				pruneRecords()
				go d.meetNewJobs(ctx)
			}
			rest := d.tick(ctx)
			d.tellSystemd(notify.SdNotifyWatchdog)
			if alert {
				rest = tickInterval
			}
			due = time.Now().Add(min(rest, longest))
			continue
		}
		if soon < time.Until(due) {
			due = time.Now().Add(soon)
		}
	}
}
