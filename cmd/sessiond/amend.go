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
	const use, short = "extend [ID] --by LENGTH | --until TIME", "Keep a booking for longer"
	cmd := report(use, short, func(ctx context.Context, _ []string) (receipt, error) {
		request := api.ExtendRequest{ID: id, Seconds: by.seconds(), Until: until.after(time.Now())}
		answer, err := askWith(ctx, (*api.Client).Extend, request)
		return receipt{answer}, err
	}, printReceipt)
	cmd.Args = optionalID(&id)
	cmd.Long = short + ".\nGive the booking's number only if you have several."
	cmd.Example = "  sessiond extend --by 1h\n  sessiond extend 12 --until tomorrow 9:00"
	cmd.Flags().Var(&by, "by", "how much longer, such as 90m or 2h")
	cmd.Flags().Var(&until, "until", `the new end, such as 18:00 or "tomorrow 9:00"`)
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
			numbers := strings.ReplaceAll(strings.Trim(fmt.Sprint(r.Ended), "[]"), " ", ", ")
			fmt.Fprintf(out, "Released %s (%s) at %s.\n",
				count(len(r.Ended), "booking"), numbers, when.Format(time.Now()))
		case r.Booking.State == api.Ended:
			fmt.Fprintf(out, "Released booking %d at %s.\n", r.Booking.ID, when.Format(time.Now()))
			printLines(out, r.Notes)
		default:
			fmt.Fprintf(out, "Released %s.\n", r.Released.Phrase())
			printReceipt(out, r)
		}
	})
	cmd.Long = short + ".\nGive a number or a name only if you have several."
	cmd.Example = "  sessiond release\n  sessiond release 12 --gpu-ids 1\n  sessiond release --all"
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case request.All && len(args) > 0:
			return errors.New("give either --all, or numbers and names, not both")
		case slices.Contains(args, "all"):
			return errors.New(`"all" is not a booking's number or name; to release all of yours, write --all`)
		case len(args) > 1 || len(args) == 1 && strings.IndexFunc(args[0], unicode.IsLetter) == 0:
			request.Names = args
			return nil
		}
		return optionalID(&request.ID)(cmd, args)
	}
	cmd.Flags().BoolVar(&request.All, "all", false, "release all your bookings, queued requests, runs and sweeps")
	cmd.Flags().StringSliceVar(&request.GPUs, "gpu-ids", nil, "give back only these GPUs, such as 0,2-3")
	cmd.MarkFlagsMutuallyExclusive("all", "gpu-ids")
	cmd.PreRunE = func(*cobra.Command, []string) error { return checkNamesGPUs(cmd, request.GPUs) }
	return cmd
}
