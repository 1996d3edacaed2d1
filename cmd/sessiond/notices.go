package main

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/term"

	"github.com/gpu-sessiond/gpu-sessiond/cmd/sessiond/internal/spool"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

const noticesName = "run-notices"

// forwardNotices leaves a process beside a run that copies its notices to its standard error. The daemon writes
// to the user's own terminals itself.
func forwardNotices(ctx context.Context, id api.BookingID) error {
	var stat syscall.Stat_t
	if term.IsTerminal(syscall.Stderr) && syscall.Fstat(syscall.Stderr, &stat) == nil && int(stat.Uid) == os.Getuid() {
		return nil
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	// By way of a shell that ends, so that the command has no child which it did not start.
	start := exec.CommandContext(ctx, "/bin/sh", "-c", `"$@" &`, "sh",
		program, noticesName, id.String(), strconv.Itoa(os.Getpid()))
	start.Stderr, start.Dir, start.Env = os.Stderr, "/", []string{"GOMAXPROCS=1"}
	start.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return start.Run()
}

// copyNotices takes a booking and the process of its run.
func copyNotices(_ context.Context, args []string) error {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		pid, _ := strconv.Atoi(args[1])                // there is no process 0
		if run, err := process.Open(pid); err == nil { // else it has ended already
			run.Wait()
		}
	}()
	spool.CopyNotices(os.Stderr, args[0], ended)
	return nil
}
