package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode"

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
	const short = "Give back bookings or some of their GPUs, or stop detached runs"
	cmd := report("release [ID|NAME]...", short, func(ctx context.Context, _ []string) (receipt, error) {
		answer, err := askWith(ctx, (*api.Client).Release, request)
		return receipt{answer}, err
	}, func(out io.Writer, r receipt) {
		switch {
		case r.Ended != nil:
			fmt.Fprintf(out, "Released %s at %s.\n", strings.Trim(fmt.Sprint(r.Ended), "[]"), when.Format(time.Now()))
		case r.Booking.State == api.Ended:
			fmt.Fprintf(out, "Released booking %d at %s.\n", r.Booking.ID, when.Format(time.Now()))
			printLines(out, r.Notes)
		default:
			fmt.Fprintf(out, "Released %s.\n", r.Released.Phrase())
			printReceipt(out, r)
		}
	})
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case request.All && len(args) > 0:
			return errors.New("give --all or what to release, and not both")
		case slices.Contains(args, "all"):
			return errors.New(`"all" is not a booking's number or name; for all of yours, write --all`)
		case len(args) > 1 || len(args) == 1 && strings.IndexFunc(args[0], unicode.IsLetter) == 0:
			request.Names = args
			return nil
		}
		return optionalID(&request.ID)(cmd, args)
	}
	cmd.Flags().BoolVar(&request.All, "all", false, "all your bookings, requests, runs and sweeps")
	cmd.Flags().StringSliceVar(&request.GPUs, "gpu-ids", nil, "give back only these, as in 0,2-3")
	cmd.MarkFlagsMutuallyExclusive("all", "gpu-ids")
	cmd.PreRunE = func(*cobra.Command, []string) error { return checkNamesGPUs(cmd, request.GPUs) }
	return cmd
}
