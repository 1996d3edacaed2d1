package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// optionalID reads a command's one argument, if it has it.
func optionalID(id *api.BookingID) cobra.PositionalArgs {
	return cobra.MatchAll(cobra.MaximumNArgs(1), func(_ *cobra.Command, args []string) (err error) {
		if len(args) > 0 {
			*id, err = api.ParseBookingID(args[0])
		}
		return err
	})
}

func extendCommand() *cobra.Command {
	var id api.BookingID
	var by length
	var until moment
	cmd := report("extend [ID] --by LENGTH | --until TIME", "Keep a booking for longer", func(ctx context.Context, _ []string) (receipt, error) {
		answer, err := askWith(ctx, (*api.Client).Extend, api.ExtendRequest{ID: id, Seconds: by.seconds(), Until: until.after(time.Now())})
		return receipt{answer}, err
	}, printReceipt)
	cmd.Args = optionalID(&id)
	cmd.Flags().Var(&by, "by", "how much longer, as in 90m or 2h")
	cmd.Flags().Var(&until, "until", `the new end, as in 18:00 or "tomorrow 9:00"`)
	cmd.MarkFlagsOneRequired("by", "until")
	cmd.MarkFlagsMutuallyExclusive("by", "until")
	return cmd
}

func releaseCommand() *cobra.Command {
	var request api.ReleaseRequest
	cmd := report("release [ID]", "Give back a booking, or some of its GPUs", func(ctx context.Context, _ []string) (receipt, error) {
		answer, err := askWith(ctx, (*api.Client).Release, request)
		return receipt{answer}, err
	}, func(out io.Writer, r receipt) {
		if r.Booking.State == api.Ended {
			fmt.Fprintf(out, "Released booking %d at %s.\n", r.Booking.ID, when.Format(time.Now()))
			printLines(out, r.Notes)
		} else {
			fmt.Fprintf(out, "Released %s.\n", r.Released.Phrase())
			printReceipt(out, r)
		}
	})
	cmd.Args = optionalID(&request.ID)
	cmd.Flags().StringSliceVar(&request.GPUs, "gpu-ids", nil, "give back only these, as in 0,2-3")
	cmd.PreRunE = func(*cobra.Command, []string) error { return checkNamesGPUs(cmd, request.GPUs) }
	return cmd
}
