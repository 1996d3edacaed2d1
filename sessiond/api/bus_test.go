package api

import (
	"bufio"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
)

func TestConnectionDoesNotOfferToTakeDescriptors(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "bus")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() { _, _ = connectBus(t.Context(), socket) }() // it fails when we hang up
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	lines := bufio.NewScanner(conn)
	for lines.Scan() && strings.Contains(lines.Text(), "AUTH") {
		if strings.Contains(lines.Text(), "EXTERNAL") {
			fmt.Fprint(conn, "OK 0123456789abcdef0123456789abcdef\r\n")
		} else {
			fmt.Fprint(conn, "REJECTED EXTERNAL\r\n")
		}
	}
	if lines.Text() != "BEGIN" {
		t.Errorf("after authentication the client sent %q", lines.Text())
	}
}
