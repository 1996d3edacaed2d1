package main

import (
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// readLedger reads the store itself, so that a long history is no burden on the daemon.
func readLedger(ctx context.Context) ([]booking.Record, []string, error) {
	if _, err := ask(ctx, (*api.Client).ListBookings); err != nil && !errors.Is(err, api.ErrNotRunning) { // as on a Slurm node
		return nil, nil, err
	}
	return booking.SystemStore.Ledger(time.Now().Truncate(time.Second))
}

type pastBooking struct {
	ID       api.BookingID  `json:"id"`
	User     string         `json:"user"`
	GPUs     api.Indexes    `json:"gpus"`
	Start    time.Time      `json:"start,omitzero"` // not set if it never had them
	End      time.Time      `json:"end"`
	GPUHours float64        `json:"gpu_hours"`
	Ending   booking.Ending `json:"ending"`
	Note     api.Text       `json:"note,omitempty"`
}

type historyReport struct {
	Version  int           `json:"version"`
	Bookings []pastBooking `json:"bookings"`
	Warnings []string      `json:"warnings,omitempty"`
}

func historyCommand() *cobra.Command {
	var user string
	var last uint
	var asCSV bool
	cmd := report("history", "List the bookings that have ended", func(ctx context.Context, _ []string) (historyReport, error) {
		records, warnings, err := readLedger(ctx)
		return historyReport{api.ReportVersion, pastBookings(records, user, int(last)), warnings}, err
	}, func(out io.Writer, history historyReport) { printHistory(out, history, asCSV) })
	cmd.Flags().StringVar(&user, "user", "", "only this user's")
	cmd.Flags().UintVar(&last, "last", 20, "only the latest so many; 0 is all")
	addCSVFlag(cmd, &asCSV)
	return cmd
}

func pastBookings(records []booking.Record, user string, last int) []pastBooking {
	records = slices.DeleteFunc(records, func(r booking.Record) bool { return r.Ending == "" || user != "" && r.User != user })
	past := []pastBooking{}
	for _, r := range records[max(0, len(records)-cmp.Or(max(0, last), len(records))):] {
		var gpus api.Indexes
		for _, use := range r.GPUs {
			gpus = append(gpus, use.Index)
		}
		slices.Sort(gpus)
		past = append(past, pastBooking{r.ID, r.Whose(), gpus, r.Start, r.End, r.GPUHours(r.Start, r.End), r.Ending, r.Note})
	}
	return past
}

func printHistory(out io.Writer, history historyReport, asCSV bool) {
	rows, format := [][]string{{"id", "user", "gpus", "start", "end", "gpu_hours", "ending", "note"}}, when.Brief
	if asCSV {
		format = timestamp
	}
	for _, b := range history.Bookings {
		gpus := b.GPUs.String()
		if asCSV {
			gpus = strings.ReplaceAll(gpus, ",", " ") // a spreadsheet would take 0,1 for a number
		}
		rows = append(rows, []string{b.ID.String(), b.User, gpus, format(b.Start), format(b.End), hours(b.GPUHours), string(b.Ending), b.Note.String()})
	}
	printRows(out, rows, asCSV, "No booking has ended yet.")
	printWarnings(os.Stderr, history.Warnings)
}

type usageReport struct {
	Version  int             `json:"version"`
	From     time.Time       `json:"from"`
	Until    time.Time       `json:"until"`
	Users    []booking.Usage `json:"users"`
	Warnings []string        `json:"warnings,omitempty"`
}

func reportCommand() *cobra.Command {
	from, until := past{time.Now().Add(-30 * when.Day)}, past{time.Now()}
	var asCSV bool
	cmd := report("report", "Add up GPU-hours by user", func(ctx context.Context, _ []string) (usageReport, error) {
		records, warnings, err := readLedger(ctx)
		return usageReport{api.ReportVersion, from.Truncate(time.Second), until.Truncate(time.Second), booking.Usages(records, from.Time, until.Time), warnings}, err
	}, func(out io.Writer, usage usageReport) { printUsage(out, usage, asCSV) })
	cmd.Flags().Var(&from, "since", "the period's start: a date, or how long ago (default 30d)")
	cmd.Flags().Var(&until, "until", "its end (default now)")
	addCSVFlag(cmd, &asCSV)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !from.Before(until.Time) {
			return fmt.Errorf("the period starts at %s, which is not before its end; give an earlier --since", when.Format(from.Time))
		}
		return nil
	}
	return cmd
}

func printUsage(out io.Writer, usage usageReport, asCSV bool) {
	if !asCSV {
		fmt.Fprintf(out, "From %s until %s\n", when.Format(usage.From), when.Format(usage.Until))
	}
	rows := [][]string{{"user", "bookings", "gpu_hours"}}
	for _, u := range usage.Users {
		rows = append(rows, []string{u.User, strconv.Itoa(u.Bookings), hours(u.GPUHours)})
	}
	printRows(out, rows, asCSV, "Nobody had a GPU booked.")
	printWarnings(os.Stderr, usage.Warnings)
}

func hours(h float64) string { return strconv.FormatFloat(h, 'f', 2, 64) }

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.RFC3339)
}

func addCSVFlag(cmd *cobra.Command, asCSV *bool) {
	cmd.Flags().BoolVar(asCSV, "csv", false, "print CSV")
	cmd.MarkFlagsMutuallyExclusive("csv", "json")
}

// printRows takes a header and rows whose cells are printable.
func printRows(out io.Writer, rows [][]string, asCSV bool, ifEmpty string) {
	switch {
	case asCSV:
		for _, row := range rows {
			for i, cell := range row {
				if trimmed := strings.TrimSpace(cell); trimmed != "" && strings.ContainsAny(trimmed[:1], "=+-@") { // a spreadsheet would run it
					row[i] = "'" + cell
				}
			}
		}
		_ = csv.NewWriter(out).WriteAll(rows) // out reports a failure when it is flushed
	case len(rows) == 1:
		fmt.Fprintln(out, ifEmpty)
	default:
		fmt.Fprintln(out, strings.ToUpper(strings.ReplaceAll(strings.Join(rows[0], "\t"), "_", "-")))
		for _, row := range rows[1:] {
			fmt.Fprintln(out, strings.Join(row, "\t"))
		}
	}
}
