// Package daemon builds the daemon's parts, and starts them.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	sdnotify "github.com/coreos/go-systemd/v22/daemon"
	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/host"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/jobs"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/logins"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/logs"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/notify"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/nss"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/probe"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/report"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/requests"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/server"
)

// ProbeCommand is the subcommand that runs Probe.
const ProbeCommand = probe.Command

// Probe joins a cgroup, and prints "open" or "closed" for each node.
func Probe(cgroup string, nodes []string) error { return probe.Child(cgroup, nodes) }

// Run serves until ctx ends. It fails if the bus goes away, for systemd to start it again.
func Run(ctx context.Context) error {
	if os.Geteuid() != 0 {
		return errors.New("the daemon runs as root, from sessiond.service; set it up with: sudo sessiond enable")
	}
	nss.System.ListGroupsInChildren()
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
	var owned bool
	call := bus.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.NameHasOwner", 0, api.BusName)
	if call.Store(&owned) == nil && owned {
		return errors.New("sessiond is running already")
	}
	if err := serve(ctx, bus, manager, hangups); ctx.Err() == nil {
		return err
	}
	return nil
}

func serve(ctx context.Context, bus *dbus.Conn, manager *gate.Systemd, hangups <-chan os.Signal) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	newUsers, err := host.WatchLogind(bus, host.UserNew)
	if err != nil {
		return err
	}
	newSessions, err := host.WatchLogind(bus, host.SessionNew)
	if err != nil {
		return err
	}
	policyFile := new(host.PolicyFile)
	slog.SetDefault(slog.New(logs.Journal{Level: &policyFile.LogLevel}))

	units, notices := gate.New(manager), notify.NewSender(manager)
	accounts, registry := new(host.Accounts), new(jobs.Registry)
	config := policyFile.First()
	drivers, devices := host.NewDrivers(manager, config.Policy.GPUs.Vendors())
	launcher, err := host.NewLauncher(manager)
	if err != nil {
		return err
	}
	processEnds := make(chan struct{}, 1)
	e, err := engine.Start(ctx, engine.Parts{
		Gate: &host.Gate{Systemd: manager, Gate: units}, Store: host.Store{Store: booking.SystemStore},
		Scanner: host.NewScanner(bus, accounts, registry), Clock: host.Clock{}, Accounts: accounts,
		Processes: &host.Processes{Ends: processEnds}, Notifier: notices, Log: slog.Default(),
		Meter: host.Meter{}, Launcher: launcher,
	}, config, devices)
	if err != nil {
		return err
	}
	drivers.Refresh(ctx, e, false)

	reload := func(ctx context.Context) error { return policyFile.Reload(ctx, e, drivers) }
	loginService := &logins.Service{Engine: e, Gate: units, Jobs: registry}
	err = server.Serve(ctx, bus, server.Services{
		Engine: e, Logins: loginService, Reload: reload,
		Requests: &requests.Service{Engine: e, Gate: units, Drivers: drivers, Accounts: accounts},
		Reports:  &report.Service{Engine: e, Jobs: registry, Accounts: accounts, Logins: loginService},
	})
	if err != nil {
		return err
	}
	tellSystemd(sdnotify.SdNotifyReady + "\nSTATUS=" + report.Summary(e.Snapshot()))

	go notices.Run(ctx)
	go drivers.Follow(ctx, e)
	go host.FollowSlices(ctx, e, units)
	go followStatus(ctx, e)
	go on(ctx, hangups, func() { _ = reload(ctx) })       // it logs why
	go on(ctx, newUsers, func() { _ = e.FindUsers(ctx) }) // fails only when ctx ends
	go on(ctx, newSessions, loginService.PrepareMoves)
	go on(ctx, processEnds, e.Wake)
	meetJobs := func() { registry.MeetNew(ctx, &e.Snapshot().State) }
	go meetJobs()
	go every(ctx, tidyInterval, meetJobs)
	go every(ctx, tidyInterval, logins.Prune)
	go every(ctx, time.Hour, notify.Prune)
	return supervise(ctx, bus, manager, e)
}
