package main

// #include "module.h"
import "C"

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// host is a connection to the process that loaded the module. That process is the login, and this one's parent.
type host struct{ socket int }

// send needs no answer. It fails only if the host has given up, and then this process is being ended.
func (h host) send(request C.enum_request, texts ...string) {
	for _, text := range texts {
		_, _ = unix.Write(h.socket, append([]byte{byte(request)}, text[:min(len(text), C.MAX_PACKET-2)]...))
	}
}

func (h host) waitLonger() { h.send(C.WAIT_LONGER, "") }

// probe returns the devices that the login may open.
func (h host) probe() ([]api.Device, error) {
	h.send(C.PROBE, api.ProbeDir)
	reply := make([]byte, C.MAX_PACKET)
	for {
		length, err := unix.Read(h.socket, reply)
		if err == nil {
			return parseProbe(string(reply[:length]))
		} else if !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

func parseProbe(reply string) ([]api.Device, error) {
	filtered := map[string]bool{}
	for line := range strings.Lines(reply) {
		switch name, whole := strings.CutSuffix(line, "\n"); {
		case !whole:
			return nil, fmt.Errorf("reading %s: %s", api.ProbeDir, strings.ToLower(line))
		case name == "":
			return api.OpenAmong(api.ProbeDir, filtered)
		default:
			filtered[name[1:]] = name[0] == '1'
		}
	}
	return nil, fmt.Errorf("the list of the files in %s is incomplete", api.ProbeDir)
}
