package main

import (
	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"
)

// join enters a job's namespaces on the calling thread, from which the host forks the shell.
// It comes last: a thread that has joined a PID namespace can start no more threads.
func join(namespaces []dbus.UnixFD) error {
	if len(namespaces) == 0 {
		return nil
	}
	// A thread that shares its root directory with others cannot change its mount namespace.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	for _, fd := range namespaces {
		if err := unix.Setns(int(fd), 0); err != nil {
			return err
		}
	}
	return nil
}

func closeAll(namespaces []dbus.UnixFD) {
	for _, fd := range namespaces {
		_ = unix.Close(int(fd))
	}
}
