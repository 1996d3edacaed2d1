// Package daemon wires the policy, the inventory, systemd, Slurm and the bookings together, and serves them on the bus.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"

	notify "github.com/coreos/go-systemd/v22/daemon"
	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

const logind = "org.freedesktop.login1"

type daemon struct {
	bus     *dbus.Conn
	systemd *gate.Systemd
	gate    *gate.Gate
	jobs    slurm.Finder
	slurm   slurm.Tracker
	log     logger

	scanner holders.Scanner
	reaper  holders.Reaper
	notices chan notice
	woken   chan struct{} // when the view has changed
	counts  *counts
	asked   answers

	// reconciling is held to change the view or act on it, and guards the fields after it.
	reconciling sync.Mutex
	watcher     watcher
	clerk       clerk

	// placing is read-held while a login gets its rule, and write-held to change the view.
	// So a reconcile finds every login that was given a rule of the view before.
	placing sync.RWMutex
	view    atomic.Pointer[view]
	health  atomic.Pointer[health]
	seen    atomic.Pointer[sighting] // the last good one
}

// Run serves until ctx ends. It fails if the bus goes away, for systemd to start it again.
func Run(ctx context.Context) error {
	if os.Geteuid() != 0 {
		return errors.New("the daemon runs as root, from sessiond.service; set it up with: sudo sessiond enable")
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	bus, err := api.ConnectBus(context.WithoutCancel(ctx))
	if err != nil {
		return fmt.Errorf("connecting to the system bus: %w", err)
	}
	defer bus.Close()
	manager, err := gate.ConnectSystemd(ctx)
	if err != nil {
		return fmt.Errorf("connecting to systemd: %w", err)
	}
	defer manager.Close()
	if owned := false; bus.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.NameHasOwner", 0, api.BusName).Store(&owned) == nil && owned {
		return errors.New("sessiond is running already")
	}
	newUsers, err := watchUsers(bus)
	if err != nil {
		return err
	}

	d := &daemon{bus: bus, systemd: manager, gate: gate.New(manager), watcher: watcher{root: os.DirFS("/")}, notices: make(chan notice, maxNotices), counts: newCounts(), woken: make(chan struct{}, 1)}
	go d.runNotifyCommands(ctx)
	d.start(ctx)
	if err := serve(ctx, bus, d); err != nil {
		return err
	}
	d.tellSystemd(notify.SdNotifyReady)

	d.loop(ctx, hangups, newUsers)
	if ctx.Err() != nil {
		return nil
	}
	return errors.New("lost the system bus")
}

func (d *daemon) tellSystemd(state string) {
	if _, err := notify.SdNotify(false, state); err != nil {
		d.log.warnf("cannot notify systemd: %v", err)
	}
}
