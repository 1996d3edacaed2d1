package api

import (
	"bufio"
	"context"
	"io"
	"net"

	"github.com/godbus/dbus/v5"
)

// systemBus is fixed: a root process must not take it from its caller's environment.
const systemBus = "/run/dbus/system_bus_socket"

// ConnectBus connects to the system bus, until ctx ends.
func ConnectBus(ctx context.Context) (*dbus.Conn, error) { return connectBus(ctx, systemBus) }

// connectBus does not offer to take descriptors, so the bus delivers none. Any user can send a
// signal to any connection, and godbus 5.2 keeps each descriptor open and fails on an array of them.
func connectBus(ctx context.Context, socket string) (*dbus.Conn, error) {
	stream, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	buffered := struct { // godbus reads each message in several pieces
		io.Reader
		io.WriteCloser
	}{bufio.NewReader(stream), stream}
	conn, err := dbus.NewConn(buffered, dbus.WithContext(ctx))
	if err == nil {
		err = conn.Auth(nil)
	}
	if err == nil {
		err = conn.Hello()
	}
	if err != nil {
		_ = stream.Close()
		return nil, err
	}
	return conn, nil
}
