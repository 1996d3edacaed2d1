// Command sessiond is gpu-sessiond's daemon and its command line.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/daemon"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/setup"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/trial"
)

const (
	exitFailed = 1
	exitUsage  = 2
	exitBusy   = 75
)

// exitError is a failure with its exit status. Any other error is cobra's, about usage.
type exitError struct {
	error
	status int
}

func main() {
	root := rootCommand()
	root.SetArgs(joinTimes(root, os.Args[1:]))
	cmd, err := root.ExecuteC()
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "sessiond:", err)
	failure, ok := errors.AsType[exitError](err)
	if !ok {
		fmt.Fprintf(os.Stderr, "See: %s --help\n", cmd.CommandPath())
		failure.status = exitUsage
		if cmd.Name() == attachName || cmd.Name() == runName {
			failure.status = exitOwnFailure
		}
	}
	os.Exit(failure.status)
}

func rootCommand() *cobra.Command {
	root := withHosts(statusCommand())
	root.Use = "sessiond"
	root.Short = "Limit each login to the GPUs of its Slurm job or its booking"
	root.Args = nil // so that cobra suggests the nearest command
	root.SilenceErrors, root.SilenceUsage = true, true
	root.AddCommand(
		withHosts(statusCommand()), whyCommand(), sessionsCommand(), attachCommand(), reapCommand(), metricsCommand(),
		versionCommand(), bookCommand(), runCommand(), extendCommand(), releaseCommand(), bookingsCommand(),
		historyCommand(), reportCommand(), logsCommand(), waitCommand(), retryCommand(),
		shareCommand("share", "Let other users use the GPUs of your booking", false),
		shareCommand("unshare", "Stop sharing your booking with other users", true),
		hidden(api.RunnerCommand, 2, runDetached), hidden(noticesName, 2, copyNotices),
		group("policy", "Reload, check or show the policy", reloadCommand(), checkCommand(), showCommand()),
		group("job", "List your Slurm jobs, and choose which one your logins join",
			jobListCommand(), jobUseCommand()),
		group("slurm", "Commands that Slurm runs", taskPrologCommand()),
		enableCommand(), disableCommand(), doctorCommand(),
		plain("daemon", "Run the daemon (systemd starts this for you)", daemon.Run),
		hidden(daemon.ProbeCommand, 1, func(_ context.Context, args []string) error {
			return daemon.Probe(args[0], args[1:])
		}),
		hidden(setup.DockerFrontCommand, 1, func(ctx context.Context, args []string) error {
			ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return setup.DockerFront(ctx, args[0])
		}),
		hidden(trial.Command, 0, func(ctx context.Context, _ []string) error { return trial.Serve(ctx) }),
		hidden(trial.OpenCommand, 1, func(_ context.Context, nodes []string) error { trial.Open(nodes); return nil }),
	)
	return root
}

// hidden is a command that the product runs itself.
func hidden(name string, leastArgs int, run func(context.Context, []string) error) *cobra.Command {
	return &cobra.Command{Use: name, Hidden: true, Args: cobra.MinimumNArgs(leastArgs), RunE: action(run)}
}

// group is a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
		return fmt.Errorf("%q needs a subcommand, such as %q", name, commands[0].Name())
	}}
	cmd.AddCommand(commands...)
	return cmd
}

// plain is a command without arguments, whose context ends when it is told to stop.
func plain(name, short string, run func(context.Context) error) *cobra.Command {
	untilStopped := func(ctx context.Context, _ []string) error {
		ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		return run(ctx)
	}
	return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: action(untilStopped)}
}

// action marks a command's errors as failures.
func action(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error { return withStatus(run(cmd.Context(), args), exitFailed) }
}

// withStatus gives an error an exit status, unless it has one.
func withStatus(err error, status int) error {
	if _, marked := errors.AsType[exitError](err); err == nil || marked {
		return err
	}
	return exitError{err, status}
}
