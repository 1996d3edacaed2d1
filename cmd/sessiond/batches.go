package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/cmd/sessiond/internal/spool"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const batchPoll = 500 * time.Millisecond

// batchCommand is about the detached run or the sweep that its argument names, or about the user's latest.
func batchCommand(use, short string, run func(context.Context, spool.Batch) error) *cobra.Command {
	cmd := &cobra.Command{Use: use + " [NAME|ID]", Short: short, Args: cobra.MaximumNArgs(1)}
	cmd.Long = short + ".\nWithout a name or a number, it uses your latest one."
	cmd.RunE = action(func(ctx context.Context, args []string) error {
		batch, err := spool.Find(append(args, "")[0])
		if err != nil {
			return err
		}
		return run(ctx, batch)
	})
	return cmd
}

// goesOn reports whether a batch has not ended, or may not have: it outlasts a restart of the daemon.
func goesOn(ctx context.Context, batch spool.Batch) (bool, error) {
	r, err := askWith(ctx, (*api.Client).GetBooking, batch.ID)
	if errors.Is(err, api.ErrNotRunning) || errors.Is(err, api.ErrNoAnswer) {
		return true, nil
	}
	return r.Batch != nil, err
}

func logsCommand() *cobra.Command {
	var follow bool
	var only int
	const short = "Print the output of a detached run or a sweep"
	cmd := batchCommand("logs", short, func(ctx context.Context, batch spool.Batch) error {
		if only < 0 || only > batch.Request.Runs {
			return fmt.Errorf("--index must be from 1 to %d", batch.Request.Runs)
		}
		spec, err := batch.Spec()
		printed := false
		for i, command := range spec.Commands {
			if err != nil || only != 0 && only != i+1 {
				continue
			}
			var heading string
			if batch.Request.Sweep && only == 0 {
				heading = fmt.Sprintf("==> %d: %s <==\n", i+1, api.Text(command[len(command)-1]))
			}
			var started bool
			started, err = printLog(ctx, batch, i+1, heading, &follow)
			printed = printed || started
		}
		if err == nil && !printed {
			fmt.Fprintln(os.Stderr, "There is no output, because the run has not started.")
		}
		return err
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the run or sweep has ended")
	cmd.Flags().IntVar(&only, "index", 0, "print only this run of a sweep; the first is 1")
	return cmd
}

// printLog copies a run's log, if it has one. It follows until the run has ended, and clears follow if the batch has.
func printLog(ctx context.Context, batch spool.Batch, index int, heading string, follow *bool) (started bool, _ error) {
	var log *os.File
	for ; ; time.Sleep(batchPoll) {
		var err error
		_, ended := batch.Status(index)
		if *follow && !ended {
			if *follow, err = goesOn(ctx, batch); err != nil {
				return started, err
			}
		}
		if !started {
			if log, err = os.Open(batch.Log(index)); err == nil {
				defer log.Close()
				started = true
				fmt.Print(heading)
			}
		}
		if started {
			_, err = io.Copy(os.Stdout, log)
		} else if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		if err != nil || ended || !*follow {
			return started, err
		}
	}
}

func waitCommand() *cobra.Command {
	const short = "Wait for a detached run or a sweep to end"
	return batchCommand("wait", short, func(ctx context.Context, batch spool.Batch) error {
		for {
			live, err := goesOn(ctx, batch)
			if err != nil {
				return err
			} else if !live {
				return outcome(batch)
			}
			time.Sleep(batchPoll)
		}
	})
}

// outcome fails unless each of a batch's runs has succeeded. A single run gives its own exit status.
func outcome(batch spool.Batch) error {
	failed := batch.Unsuccessful()
	status, ended := batch.Status(1)
	switch {
	case failed == nil:
		fmt.Printf("%s succeeded.\n", count(batch.Request.Runs, "run"))
		return nil
	case batch.Request.Sweep:
		return fmt.Errorf("%d of %d runs did not succeed.\nTo see the first of them: sessiond logs %d --index %d\n"+
			"To run them again: sessiond retry %[3]d", len(failed), batch.Request.Runs, batch.ID, failed[0])
	case ended:
		return exitError{fmt.Errorf("run %d ended with status %d; see: sessiond logs %[1]d", batch.ID, status), status}
	}
	return fmt.Errorf("run %d was interrupted, or never started. To run it again: sessiond retry %[1]d", batch.ID)
}

func retryCommand() *cobra.Command {
	const short = "Start the failed commands of a detached run or a sweep again"
	return batchCommand("retry", short, func(ctx context.Context, batch spool.Batch) error {
		r, err := askWith(ctx, (*api.Client).GetBooking, batch.ID)
		if err != nil {
			return err
		} else if r.Batch != nil {
			return fmt.Errorf("your %s has not ended yet. To wait for it: sessiond wait %d", r.Batch.Title(), batch.ID)
		}
		spec, err := batch.Spec()
		if err != nil {
			return err
		}
		var again [][]string
		for _, index := range batch.Unsuccessful() {
			again = append(again, spec.Commands[index-1])
		}
		if spec.Commands = again; again == nil {
			fmt.Println("There is nothing to run again: all runs have succeeded.")
			return nil
		}
		request := batch.Request
		if request.Each.At = (time.Time{}); request.Each.Until.Before(time.Now()) {
			request.Each.Until = time.Time{}
		}
		return submitBatch(ctx, request, spec)
	})
}
