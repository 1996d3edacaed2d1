package main

import (
	"cmp"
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

const (
	timelineCells = 72
	mostDays      = 24 // that leave a day room for its number
)

func bookingsCommand() *cobra.Command {
	var days int
	cmd := report("bookings", "Show who has which GPU in the days ahead", fromDaemon((*api.Client).ListBookings),
		func(out io.Writer, calendar api.Bookings) { printBookings(out, calendar, time.Now(), days) })
	cmd.Flags().IntVar(&days, "days", 0, "how many days the timeline covers (default: up to the last booking)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if days < 0 || days > mostDays {
			return fmt.Errorf("--days must be from 1 to %d", mostDays)
		}
		return nil
	}
	return cmd
}

func printBookings(out io.Writer, calendar api.Bookings, now time.Time, days int) {
	if len(calendar.Bookings)+len(calendar.Batches) == 0 {
		fmt.Fprintln(out, "Nothing is booked. To get a GPU: sessiond book")
		return
	}
	bookings := slices.Clone(calendar.Bookings)
	slices.SortStableFunc(bookings, func(a, b api.Booking) int { return a.Start.Compare(b.Start) })
	marks := marksOf(bookings)
	if len(bookings) > 0 {
		printTimeline(out, calendar.GPUs, bookings, marks, now, days)
	}
	fmt.Fprintln(out, "\n \tID\tUSER\tGPUS\tFROM\tUNTIL\tSTATE\tNAME\tNOTE")
	for _, b := range bookings {
		if b.Index != 0 { // its sweep has a line
			continue
		}
		state, gpus := string(b.State), cmp.Or(b.GPUs.String(), "-")
		if b.Exclusive {
			gpus = "all"
		}
		if b.State == api.Queued {
			state = fmt.Sprintf("queued (no. %d)", b.Position)
		} else if b.Run {
			state += " run"
		}
		from, until := when.Brief(b.Start), when.Brief(b.End)
		if b.Estimate {
			from = "about " + from
		}
		if b.Rolling {
			until = "command ends"
		}
		fmt.Fprintf(out, "%c\t%d\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", marks[b.Whose()], b.ID,
			strings.Join(append([]string{b.Whose()}, b.Guests...), "+"), gpus, from, until, state, b.Name, b.Note)
	}
	for _, batch := range calendar.Batches {
		listed := slices.ContainsFunc(bookings, func(b api.Booking) bool { return b.ID == batch.ID })
		if !listed { // a sweep, or a run that has outlasted its booking
			printBatch(out, batch, bookings, cmp.Or(marks[batch.User], ' '))
		}
	}
	for _, b := range bookings {
		switch {
		case b.State == api.Pending:
			printWrapped(out, "", b.Waits()[0])
		case b.Missing != nil:
			printWrapped(out, "", b.MissingNote())
		case b.State == api.Queued && b.Needs != (api.Needs{}): // it may wait although other GPUs are free
			fmt.Fprintf(out, "Request %d is waiting for %s.\n", cmp.Or(b.Batch, b.ID), wanted(b))
		}
	}
}

func printBatch(out io.Writer, batch api.Batch, bookings []api.Booking, mark rune) {
	var gpus api.Indexes
	state := "sweep"
	if !batch.Sweep {
		state = "booking ended"
	}
	for _, b := range bookings {
		if b.Batch == batch.ID && b.State == api.Queued {
			state = fmt.Sprintf("sweep, queued (no. %d)", b.Position)
		} else if b.Batch == batch.ID {
			gpus = append(gpus, b.GPUs...)
		}
	}
	slices.Sort(gpus)
	fmt.Fprintf(out, "%c\t%d\t%s\t%s\t-\t-\t%s\t%s\t%s\n",
		mark, batch.ID, batch.User, cmp.Or(gpus.String(), "-"), state, batch.Name, batch.Progress())
}

// marksOf gives each user a letter, from their own name where it can.
func marksOf(bookings []api.Booking) map[string]rune {
	marks, taken := map[string]rune{"maintenance": '#'}, ""
	for _, b := range bookings {
		for _, letter := range b.Whose() + "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ*" {
			usable := letter < unicode.MaxASCII && unicode.IsLetter(letter) && !strings.ContainsRune(taken, letter)
			if marks[b.Whose()] == 0 && (usable || letter == '*') {
				marks[b.Whose()], taken = letter, taken+string(letter)
			}
		}
	}
	return marks
}

// printTimeline gives each day the same width, however many hours it has.
func printTimeline(
	out io.Writer, gpus api.Indexes, bookings []api.Booking, marks map[string]rune, now time.Time, days int,
) {
	midnight := func(ahead int) time.Time {
		return time.Date(now.Year(), now.Month(), now.Day()+ahead, 0, 0, 0, 0, now.Location())
	}
	if days == 0 {
		last := slices.MaxFunc(bookings, func(a, b api.Booking) int { return a.End.Compare(b.End) }).End
		for days = 3; days < mostDays && midnight(days).Before(last); {
			days++
		}
	}
	perDay := timelineCells / days
	label := "|Mon 2"
	if perDay < len("|Mon 22") {
		label = "|2"
	}
	header := []string{"       "}
	var edges []time.Time
	for day := range days {
		header = append(header, fit(midnight(day).Format(label), perDay))
		for cell := range perDay {
			offset := midnight(day+1).Sub(midnight(day)) * time.Duration(cell) / time.Duration(perDay)
			edges = append(edges, midnight(day).Add(offset))
		}
	}
	edges = append(edges, midnight(days))
	fmt.Fprintln(out, strings.TrimRight(strings.Join(header, ""), " "))
	for _, gpu := range gpus {
		fmt.Fprintf(out, "GPU %-3d", gpu)
		for i, end := range edges[1:] {
			mark := '.'
			if !end.After(now) {
				mark = ' '
			} else if n := slices.IndexFunc(bookings, func(b api.Booking) bool {
				return slices.Contains(b.GPUs, gpu) && b.Start.Before(end) && b.End.After(edges[i])
			}); n >= 0 {
				mark = marks[bookings[n].Whose()]
			}
			fmt.Fprintf(out, "%c", mark)
		}
		fmt.Fprintln(out)
	}
}
