package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/cmd/sessiond/internal/spool"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// detached is the flags of a run that does not stay in the shell.
type detached struct {
	each     string
	parallel int
}

// check says what is wrong with a run's command and flags.
func (d *detached) check(cmd *cobra.Command, o *order, args []string) error {
	sweep := cmd.Flags().Changed("each")
	switch {
	case sweep && len(args) > 0:
		return errors.New("--each reads the commands from its file, so do not give a command as well")
	case sweep && !o.request.Detach:
		return errors.New(`--each runs in the background, so add --detach; to wait for the end, run "sessiond wait"`)
	case !sweep && len(args) == 0:
		return errors.New("give a command, for example: sessiond run -- bash")
	case cmd.Flags().Changed("parallel") && (!sweep || d.parallel < 1):
		return errors.New("--parallel needs --each, and must be 1 or more")
	}
	return nil
}

func (d *detached) run(ctx context.Context, o *order, args []string) error {
	spec, err := presentSpec(ctx)
	if err != nil {
		return err
	}
	if len(args) > 0 {
		spec.Commands = [][]string{args}
		_, err = findProgram(args[0])
	} else if spec.Commands, err = readSweep(d.each); err != nil {
		err = fmt.Errorf("the sweep cannot be read from %q: %w", d.each, err)
	}
	if err != nil {
		return err
	}
	return submitBatch(ctx, api.SubmitRequest{Each: o.complete(), Sweep: len(args) == 0, Parallel: d.parallel}, spec)
}

// presentSpec is what a command would inherit from this process.
func presentSpec(ctx context.Context) (spec spool.Spec, err error) {
	if spec.Dir, err = os.Getwd(); err != nil {
		return spec, err
	}
	spec.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(gpu.VisibilityVariables(), name)
	})
	spec.Umask = syscall.Umask(0o077)
	// Only a child shows the limit as it was before Go raised it.
	limit, err := exec.CommandContext(ctx, "/bin/sh", "-c", "ulimit -Sn").Output()
	if err == nil {
		spec.OpenFiles, err = strconv.ParseUint(strings.TrimSpace(string(limit)), 10, 64)
	}
	return spec, err
}

func readSweep(path string) (commands [][]string, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	lines, err := spool.ReadSweep(file)
	shell, lookErr := exec.LookPath("bash") // people write their lines for it
	if lookErr != nil {
		shell = "/bin/sh"
	}
	for _, line := range lines {
		commands = append(commands, []string{shell, "-c", "--", line})
	}
	return commands, err
}

func submitBatch(ctx context.Context, request api.SubmitRequest, spec spool.Spec) error {
	batch, err := spool.Create(request, spec)
	if err != nil {
		return err
	}
	r, err := askWith(ctx, (*api.Client).Submit, batch.Request)
	if errors.Is(err, api.ErrNoAnswer) || errors.Is(err, api.ErrNotRunning) { // it may have been saved all the same
		return fmt.Errorf("%w\nBefore you try again, check whether the run was accepted: sessiond bookings", err)
	} else if err != nil {
		batch.Discard()
		return err
	}
	batch.ID = r.Batch.ID
	if r.Batch.Sweep {
		fmt.Printf("Your %s has %s.\n", r.Batch.Title(), count(r.Batch.Runs, "run"))
	} else {
		fmt.Printf("Your %s was accepted, and goes on after you log out.\n", r.Batch.Title())
	}
	if r.Booking.State == api.Queued || r.Booking.State == api.Scheduled {
		fmt.Println(progress(r.Booking))
	} else if !r.Batch.Sweep && r.Booking.State == api.Active {
		printReceipt(os.Stdout, receipt{r})
	}
	fmt.Printf("To see its output: sessiond logs %d --follow\n", batch.ID)
	return batch.Save()
}

// runDetached is what systemd starts for each detached run.
func runDetached(_ context.Context, args []string) error {
	batch, err := spool.Open(args[0])
	if err != nil {
		return exitError{err, exitOwnFailure}
	}
	index, _ := strconv.Atoi(args[1]) // there is no command 0
	status, err := batch.Run(index)
	if err != nil {
		fmt.Fprintln(os.Stderr, "sessiond:", err)
	}
	os.Exit(status)
	return nil
}
