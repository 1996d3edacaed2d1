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

// WatchUsers signals when logind starts a user's slice, which it also does with no login
// through our module: for a display manager, or for a user who lingers.
func WatchUsers(bus *dbus.Conn) (<-chan struct{}, error) {
	if err := bus.AddMatchSignal(dbus.WithMatchSender(logind), dbus.WithMatchMember("UserNew")); err != nil {
		return nil, err
	}
	signals, coalesced := make(chan *dbus.Signal, 16), make(chan struct{}, 1)
	bus.Signal(signals)
	go func() {
		for signal := range signals {
			if signal.Name == logind+".Manager.UserNew" {
				nudge(coalesced)
			}
		}
	}()
	return coalesced, nil
}
