package host

import (
	"errors"
	"os"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"
)

// watchDevices signals when the kernel announces a module or a device.
func watchDevices() (<-chan struct{}, error) {
	const kernelGroup = 1
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK,
		unix.NETLINK_KOBJECT_UEVENT)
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
			// ENOBUFS means many events.
			if _, err := socket.Read(unread); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
		}
	}()
	return events, nil
}

// LogindSignal is one of the signals of logind's manager.
type LogindSignal string

const (
	// UserNew comes when logind starts a user's slice, which it also does with no login through our module: for a
	// display manager, or for a user who lingers.
	UserNew LogindSignal = "UserNew"
	// SessionNew comes when logind has asked systemd for a login's scope.
	SessionNew LogindSignal = "SessionNew"
)

// WatchLogind returns a channel that is ready once logind has sent a signal, one or more times.
func WatchLogind(bus *dbus.Conn, name LogindSignal) (<-chan struct{}, error) {
	if err := bus.AddMatchSignal(dbus.WithMatchSender(logind), dbus.WithMatchMember(string(name))); err != nil {
		return nil, err
	}
	signals, coalesced := make(chan *dbus.Signal, 16), make(chan struct{}, 1)
	bus.Signal(signals)
	go func() {
		for signal := range signals {
			if signal.Name == logind+".Manager."+string(name) {
				nudge(coalesced)
			}
		}
	}()
	return coalesced, nil
}
