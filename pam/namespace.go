package main

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// join enters a job's namespaces on the calling thread, from which the host forks the shell.
// It comes last: a thread that has joined a PID namespace can start no more threads.
func join(namespaces []string) error {
	if len(namespaces) == 0 {
		return nil
	}
	var fds []int
	for _, path := range namespaces { // all first, since the job may have another /proc
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return &fs.PathError{Op: "open", Path: path, Err: err}
		}
		defer func() { _ = unix.Close(fd) }()
		fds = append(fds, fd)
	}
	// A thread that shares its root directory with others cannot change its mount namespace.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	for _, fd := range fds {
		if err := unix.Setns(fd, 0); err != nil {
			return err
		}
	}
	return nil
}
