package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

const shownInTheWay = 8

// receipt fails with its own exit status where the GPUs are busy.
type receipt struct{ api.Receipt }

func (r receipt) Err() error {
	busy := r.Busy
	if busy == nil {
		return nil
	}
	lines := []string{"the GPUs are busy:"}
	if busy.MaxGPUs > 0 {
		lines[0] = fmt.Sprintf("your limit is %s at a time (max_gpus), and you already have these:",
			count(busy.MaxGPUs, "GPU"))
	}
	for i, b := range busy.InTheWay {
		if i == shownInTheWay {
			lines = append(lines, fmt.Sprintf("  and %d more; see: sessiond bookings", len(busy.InTheWay)-i))
			break
		}
		lines = append(lines, "  "+claim(b))
	}
	switch {
	case !busy.Latest.IsZero():
		lines = append(lines, "You can extend your booking only until "+when.Format(busy.Latest)+".")
	case slices.ContainsFunc(busy.InTheWay, func(b api.Booking) bool { return b.Rolling }):
		lines = append(lines, "A run without an end time has the GPUs, so it is not known when they will be free. "+
			"To wait in the queue, add --wait.")
	case !busy.Earliest.IsZero():
		lines = append(lines, fmt.Sprintf("The earliest start is %s.\nTo book that time, add --at %q. "+
			"To wait in the queue, add --wait.",
			when.Format(busy.Earliest), busy.Earliest.Local().Format("2006-01-02 15:04 MST")))
	default:
		lines = append(lines, "The GPUs will not be free before your --until. Give a later time, or use --for.")
	}
	return exitError{errors.New(strings.Join(lines, "\n")), exitBusy}
}

// claim is "alice has GPU 1 until ...".
func claim(b api.Booking) string {
	text := holding(b) + " " + span(b)
	if b.State == api.Queued {
		text = fmt.Sprintf("%s is in the queue for %s %s", b.Whose(), wanted(b), span(b))
	}
	if b.Note != "" {
		text += ": " + b.Note.String()
	}
	return text
}

// holding is "alice has GPU 1".
func holding(b api.Booking) string {
	if b.Maintenance {
		return "the administrator has " + gpusOf(b) + " for maintenance"
	}
	return b.User + " has " + gpusOf(b)
}

// wanted is `2 GPUs of model "a100"`.
func wanted(b api.Booking) string { return count(b.Count, "GPU") + b.Clause() }

func gpusOf(b api.Booking) string {
	if b.Exclusive {
		return "the whole machine"
	}
	return b.GPUs.Phrase()
}

func span(b api.Booking) string {
	if b.State == api.Scheduled || b.State == api.Queued {
		return "from " + when.Format(b.Start) + " until " + when.Format(b.End)
	}
	if b.Rolling && !b.Latest.IsZero() {
		return "until the command ends, or at the latest " + when.Format(b.Latest)
	} else if b.Rolling {
		return "until the command ends"
	}
	return "until " + when.Format(b.End)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func printReceipt(out io.Writer, r receipt) {
	switch b := r.Booking; {
	case r.Busy != nil:
		return
	case b.State == api.Queued:
		fmt.Fprintf(out, "Booking %d is waiting for %s. %s\n", b.ID, wanted(b), progress(b))
	case b.Nested:
		fmt.Fprintf(out, "Run %d uses %s from your existing booking, %s.\n", b.ID, gpusOf(b), span(b))
	default:
		fmt.Fprintf(out, "Booking %d: %s %s.\n", b.ID, holding(b), span(b))
		if b.State == api.Pending {
			fmt.Fprintf(out, "%s\nYou will get a message when the booking starts.\n", progress(b))
		}
	}
	if b := r.Booking; b.Missing != nil && b.State != api.Pending { // progress has said it
		fmt.Fprintln(out, b.MissingNote())
	}
	if r.Booking.Guests != nil {
		fmt.Fprintf(out, "It is shared with %s.\n", strings.Join(r.Booking.Guests, ", "))
	}
	printLines(out, r.Notes)
}

// progress says what a booking is waiting for.
func progress(b api.Booking) string {
	switch {
	case b.State == api.Pending:
		waits := b.Waits()
		return strings.Join(append([]string{"You cannot use it yet."}, waits[:min(len(waits), shownInTheWay)]...), "\n")
	case b.State == api.Scheduled:
		return fmt.Sprintf("Booking %d starts at %s.", b.ID, when.Format(b.Start))
	case len(b.GPUs) == 0:
		return fmt.Sprintf("You are number %d in the queue. You can start only if someone releases GPUs early.",
			b.Position)
	case b.Estimate:
		return fmt.Sprintf("You are number %d in the queue, and may start at about %s. It can be later, "+
			"because some runs have no end time, and users take turns.", b.Position, when.Format(b.Start))
	}
	return fmt.Sprintf("You are number %d in the queue, and will start by %s.", b.Position, when.Format(b.Start))
}
