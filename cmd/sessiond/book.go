package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// order is the flags that book and run share.
type order struct {
	request         api.BookRequest
	length, timeout length
	at, until       moment
}

func (o *order) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.IntVar(&o.request.Count, "gpus", 0, "how many GPUs (default 1)")
	flags.StringSliceVar(&o.request.GPUs, "gpu-ids", nil, "which GPUs, such as 0,2-3")
	flags.BoolVar(&o.request.Exclusive, "exclusive", false, "book every GPU, and most of the CPU time")
	addNeedsFlags(cmd, &o.request.Needs)
	flags.Var(&o.length, "for", "how long, such as 90m, 1.5h or 2d")
	flags.Var(&o.until, "until", `when to end, such as 18:00, 6pm or "tomorrow 9:00"`)
	flags.Var(&o.at, "at", "when to start (default now)")
	flags.BoolVar(&o.request.Wait, "wait", false, "wait in the queue if the GPUs are busy")
	flags.Var(&o.timeout, "timeout", "like --wait, but give up after this long")
	flags.StringVar((*string)(&o.request.Note), "note", "", "what the GPUs are for; everyone can read this")
	flags.StringSliceVar(&o.request.With, "with", nil, "share the GPUs with these `USERS`, such as bob,carol")
	flags.BoolVar(&o.request.Detach, "detach", false, "return at once; if the GPUs are busy, stay in the queue")
	cmd.MarkFlagsMutuallyExclusive("detach", "timeout")
	cmd.MarkFlagsMutuallyExclusive("gpus", "gpu-ids", "exclusive")
	cmd.MarkFlagsMutuallyExclusive("for", "until")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if flags.Changed("gpus") && o.request.Count < 1 {
			return errors.New("--gpus is a count, and must be 1 or more; for GPU 0, write --gpu-ids 0")
		}
		return checkNamesGPUs(cmd, o.request.GPUs)
	}
}

// checkNamesGPUs keeps an empty shell variable from meaning "any" or "all".
func checkNamesGPUs(cmd *cobra.Command, gpus []string) error {
	if cmd.Flags().Changed("gpu-ids") && len(gpus) == 0 {
		return errors.New("--gpu-ids is empty; give GPU numbers, such as 0,2-3")
	}
	return nil
}

// complete is the request that the flags make.
func (o *order) complete() api.BookRequest {
	request := o.request
	request.Seconds, request.Wait = o.length.seconds(), request.Wait || request.Detach || o.timeout != 0
	request.At = o.at.after(time.Now().Add(-time.Minute)) // this very minute is now, and not tomorrow
	request.Until = o.until.after(cmp.Or(request.At, time.Now()))
	return request
}

func (o *order) submit(ctx context.Context) (receipt, error) {
	answer, err := askWith(ctx, (*api.Client).Book, o.complete())
	return receipt{answer}, err
}

func bookCommand() *cobra.Command {
	var o order
	cmd := report("book", "Book GPUs", func(ctx context.Context, _ []string) (receipt, error) {
		ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		// A signal waits for the daemon's answer, to leave nothing booked. A second Ctrl-C does not.
		context.AfterFunc(ctx, func() { signal.Reset(syscall.SIGINT) })
		r, err := o.submit(context.WithoutCancel(ctx))
		if err == nil && r.Busy == nil && !o.request.Detach && (o.request.Wait || o.timeout != 0) {
			r, err = o.await(ctx, r, api.Scheduled)
		}
		for _, name := range gpu.VisibilityVariables() {
			if value, set := os.LookupEnv(name); set && r.Booking.State == api.Active && o.request.User == "" {
				r.Notes = append(r.Notes, fmt.Sprintf("This shell has %s=%s, which may hide your GPUs: "+
					"programs number them from 0. Please run: unset %[1]s", name, api.Text(value)))
			}
		}
		return r, err
	}, printReceipt)
	cmd.Long = "Book GPUs. All your shells and programs can use them until the booking ends.\n" +
		"Without flags, you get one GPU, now, for this machine's default time."
	cmd.Example = "  sessiond book --gpus 2 --for 3h\n  sessiond book --model a100 --wait\n" +
		"  sessiond book --gpu-ids 0 --at tomorrow 9:00 --until 18:00 --note thesis"
	o.addFlags(cmd)
	cmd.Flags().StringVar(&o.request.User, "user", "", "book for this `USER` (root only)")
	cmd.Flags().BoolVar(&o.request.Maintenance, "maintenance", false, "keep the GPUs from all users (root only)")
	return cmd
}

// await follows a booking until it is active, or in the state that is enough, and says how things stand.
// If it gives up, it releases the booking.
func (o *order) await(ctx context.Context, r receipt, enough api.BookingState) (receipt, error) {
	if o.timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(o.timeout))
		defer cancel()
	}
	id, told := r.Booking.ID, ""
	arrived := func() bool { return r.Booking.State == api.Active || r.Booking.State == enough }
	for pause := 100 * time.Millisecond; !arrived(); pause = min(2*pause, time.Second) {
		if r.Booking.State == api.Ended {
			return r, exitError{fmt.Errorf("booking %d ended before its GPUs were free", id), exitBusy}
		}
		if news := progress(r.Booking); news != told {
			told = news
			fmt.Fprintln(os.Stderr, news)
		}
		if rest(ctx, r.Booking, pause) != nil {
			return r, o.giveUp(ctx, id)
		}
		// The place in the queue outlasts a restart of the daemon.
		switch answer, err := askWith(ctx, (*api.Client).GetBooking, id); {
		case err == nil:
			r.Receipt = answer
		case !errors.Is(err, api.ErrNotRunning) && !errors.Is(err, api.ErrNoAnswer) && !errors.Is(err, api.ErrOverload):
			return r, err
		}
	}
	return r, nil
}

// rest waits until it is time to ask about a booking again. The further back in the queue it is, the longer that
// takes, so that thousands of waiters make only some tens of calls a second; but it ends if the booking begins.
func rest(ctx context.Context, b api.Booking, pause time.Duration) error {
	const perPlace, longest = time.Second / 4, 2 * time.Minute
	for due := time.Now().Add(min(time.Duration(b.Position)*perPlace-time.Second, longest)); ; pause = time.Second {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
		if time.Now().After(due) {
			return nil
		}
		if begun, _ := api.ReadDocument[[]api.BookingID](api.BegunFile); slices.Contains(begun, b.ID) { // else at due
			return nil
		}
	}
}

func (o *order) giveUp(ctx context.Context, id api.BookingID) error {
	// If this fails, a waiter is forgotten all the same when this process ends.
	_, _ = askWith(context.WithoutCancel(ctx), (*api.Client).Release, api.ReleaseRequest{ID: id})
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		busy := fmt.Errorf("the GPUs are still busy after %s; nothing is booked", when.Duration(o.timeout))
		return exitError{busy, exitBusy}
	}
	return errors.New("interrupted; nothing is booked")
}

const runName = "run"

func runCommand() *cobra.Command {
	o := order{request: api.BookRequest{Run: true}}
	var d detached
	cmd := &cobra.Command{
		Use: runName + " [flags] -- COMMAND...", Short: "Book GPUs, run a command on them, and release them",
		Long: "Book GPUs, run a command that sees only those GPUs, and release them when it ends.\n" +
			"Without --for or --until, the command keeps the GPUs for as long as it runs,\n" +
			"unless it reaches your time limit, or someone has booked them for a later time.",
		Example: "  sessiond run --gpus 2 --wait -- python train.py\n  sessiond run -- bash\n" +
			"  sessiond run --detach --name base -- python train.py\n" +
			"  sessiond run --detach --each sweep.txt --parallel 2",
		Args: func(cmd *cobra.Command, args []string) error { return d.check(cmd, &o, args) },
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.request.Detach {
				return withStatus(d.run(cmd.Context(), &o, args), exitOwnFailure)
			}
			return become(args, func() ([]string, error) { return o.enter(cmd.Context()) })
		},
	}
	cmd.Flags().SetInterspersed(false)
	o.addFlags(cmd)
	cmd.Flags().StringVar((*string)(&o.request.Name), "name", "",
		"a `NAME` to use with logs, wait and release; everyone can read it")
	cmd.Flags().StringVar(&d.each, "each", "", "run each line of this `FILE` as a shell command; - is standard input")
	cmd.Flags().IntVar(&d.parallel, "parallel", 0,
		"how many lines of --each run at the same time (default: as many as fit)")
	return cmd
}

// enter books GPUs for as long as this process lives, leaves it with them alone, and returns the run's variables.
func (o *order) enter(ctx context.Context) ([]string, error) {
	r, err := o.submit(ctx)
	if err = cmp.Or(err, r.Err()); err == nil {
		r, err = o.await(ctx, r, api.Active)
	}
	if err != nil {
		return nil, err
	}
	_, err = ask(ctx, func(client *api.Client, ctx context.Context) (struct{}, error) {
		return struct{}{}, client.EnterBooking(ctx, r.Booking.ID)
	})
	if err != nil {
		return nil, err
	}
	printReceipt(os.Stderr, r)
	return r.Booking.RunEnvironment(), forwardNotices(ctx, r.Booking.ID)
}
