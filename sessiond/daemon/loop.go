package daemon

import (
	"context"
	"errors"
	"os"
	"time"

	notify "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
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
		soon := time.Now().Add(tickInterval)
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			_ = d.reload(ctx) // it logs why
		case <-newUsers:
			d.admitNewUsers(ctx)
		case <-deviceEvents:
			lastEvent, soon = time.Now(), time.Now().Add(tickInterval/5)
		case <-d.woken:
			soon = time.Now().Add(tickInterval)
		case <-time.After(time.Until(due)):
			// A driver can register its devices well after its event.
			alert, round := time.Since(lastEvent) < restInterval, time.Since(lastRound) > restInterval-tickInterval/2
			if alert || round {
				d.followDrivers(ctx, round && d.health.Load().retry)
			}
			if round {
				lastRound = time.Now()
				pruneRecords()
			}
			rest := d.tick(ctx)
			d.tellSystemd(notify.SdNotifyWatchdog)
			if alert {
				rest = tickInterval
			}
			due = time.Now().Add(min(rest, longest))
			continue
		}
		if soon.Before(due) {
			due = soon
		}
	}
}

// nudge signals on a channel with room for one, unless a signal is waiting there.
func nudge(signals chan<- struct{}) {
	select {
	case signals <- struct{}{}:
	default:
	}
}

// watchDevices signals when the kernel announces a module or a device.
func watchDevices() (<-chan struct{}, error) {
	const kernelGroup = 1
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_KOBJECT_UEVENT)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), "uevents")
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: kernelGroup}); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	events := make(chan struct{}, 1)
	go func() {
		for unread := make([]byte, 1); ; nudge(events) {
			if _, err := socket.Read(unread); err != nil && !errors.Is(err, unix.ENOBUFS) { // that one means many events
				return
			}
		}
	}()
	return events, nil
}
