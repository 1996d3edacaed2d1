package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const daemonTimeout = 45 * time.Second // a reload can take 20 s, after another that took as long

// ask makes one call to the daemon.
func ask[T any](ctx context.Context, call func(*api.Client, context.Context) (T, error)) (value T, err error) {
	ctx, cancel := context.WithTimeout(ctx, daemonTimeout)
	defer cancel()
	client, err := api.Dial(ctx)
	if err == nil {
		defer client.Close()
		value, err = call(client, ctx)
		// A loop in a shell can start more commands at once than one user may have under way.
		for errors.Is(err, api.ErrOverload) {
			time.Sleep(rand.N(time.Second))
			value, err = call(client, ctx)
		}
	}
	if errors.Is(err, api.ErrNotRunning) || errors.Is(err, api.ErrNoAnswer) {
		err = fmt.Errorf("%w\nTo see why: systemctl status sessiond\n"+
			"If it has never been set up, the administrator can run: sudo sessiond enable", err)
	}
	return value, err
}

// askWith makes a call that has one argument.
func askWith[In, Out any](
	ctx context.Context, call func(*api.Client, context.Context, In) (Out, error), argument In,
) (Out, error) {
	return ask(ctx, func(client *api.Client, ctx context.Context) (Out, error) { return call(client, ctx, argument) })
}

// fromDaemon is a report's source that takes no arguments.
func fromDaemon[T any](call func(*api.Client, context.Context) (T, error)) func(context.Context, []string) (T, error) {
	return func(ctx context.Context, _ []string) (T, error) { return ask(ctx, call) }
}

// verdict is a report that can be printed and still mean failure.
type verdict interface{ Err() error }

// report is a command that prints one value, for people or, with --json, for programs.
func report[T any](
	use, short string, get func(context.Context, []string) (T, error), show func(io.Writer, T),
) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	cmd.RunE = action(func(ctx context.Context, args []string) error {
		value, err := get(ctx, args)
		if err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(os.Stdout, "", value, "\n")
		} else {
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			show(table, value)
			err = table.Flush()
		}
		if verdict, ok := any(value).(verdict); ok && err == nil {
			return verdict.Err()
		}
		return err
	})
	return cmd
}

// printJSON writes a value whose lines after the first start with indent, and then end.
func printJSON[T any](out io.Writer, indent string, value T, end string) error {
	text, err := json.MarshalIndent(value, indent, "  ")
	if err == nil {
		_, err = out.Write(append(api.EscapeJSON(text), end...))
	}
	return err
}

func printWarnings(out io.Writer, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(out, "warning:", warning)
	}
}
