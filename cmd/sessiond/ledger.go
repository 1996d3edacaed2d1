package main

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// readLedger reads the store itself, so that a long history is no burden on the daemon.
func readLedger(ctx context.Context, visit func(booking.Record)) (warnings []string, err error) {
	// The daemon may refuse, as on a Slurm node.
	if _, err := ask(ctx, (*api.Client).ListBookings); err != nil && !errors.Is(err, api.ErrNotRunning) {
		return nil, err
	}
	return booking.SystemStore.EachRecord(time.Now().Truncate(time.Second), visit)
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
		tally := booking.Tally{}
		warnings, err := readLedger(ctx, func(r booking.Record) { tally.Add(r, from.Time, until.Time) })
		return usageReport{
			api.ReportVersion, from.Truncate(time.Second), until.Truncate(time.Second), tally.Usages(), warnings,
		}, err
	}, func(out io.Writer, usage usageReport) { printUsage(out, usage, asCSV) })
	cmd.Flags().Var(&from, "since", "start of the period: a date, or a time ago such as 7d (default 30d)")
	cmd.Flags().Var(&until, "until", "end of the period (default now)")
	addCSVFlag(cmd, &asCSV)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !from.Before(until.Time) {
			return fmt.Errorf("the period starts at %s, which is not before its end; give an earlier --since",
				when.Format(from.Time))
		}
		return nil
	}
	return cmd
}

func printUsage(out io.Writer, usage usageReport, asCSV bool) {
	if !asCSV {
		fmt.Fprintf(out, "From %s until %s\n", when.Format(usage.From), when.Format(usage.Until))
	}
	rows := table{out: out, asCSV: asCSV, header: []string{"user", "bookings", "gpu_hours", "busy_hours"}}
	for _, u := range usage.Users {
		var busy string // not known without a reading
		if u.Measured {
			busy = hours(u.BusyHours)
		}
		rows.add(u.User, strconv.Itoa(u.Bookings), hours(u.GPUHours), busy)
	}
	rows.end("Nobody had a GPU booked.")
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

// table prints rows as they come, as CSV or with tabs. Its cells must be printable. out keeps any error.
type table struct {
	out    io.Writer
	asCSV  bool
	header []string
	rows   int
}

func (t *table) add(cells ...string) {
	if t.rows++; t.rows == 1 {
		t.printHeader()
	}
	if !t.asCSV {
		fmt.Fprintln(t.out, strings.Join(cells, "\t"))
		return
	}
	for i, cell := range cells {
		if trimmed := strings.TrimSpace(cell); trimmed != "" && strings.ContainsAny(trimmed[:1], "=+-@") {
			cells[i] = "'" + cell // a spreadsheet would run it
		}
	}
	_ = csv.NewWriter(t.out).WriteAll([][]string{cells})
}

func (t *table) printHeader() {
	if t.asCSV {
		fmt.Fprintln(t.out, strings.Join(t.header, ","))
	} else {
		fmt.Fprintln(t.out, strings.ToUpper(strings.ReplaceAll(strings.Join(t.header, "\t"), "_", "-")))
	}
}

func (t *table) end(ifEmpty string) {
	if t.rows == 0 && t.asCSV {
		t.printHeader()
	} else if t.rows == 0 {
		fmt.Fprintln(t.out, ifEmpty)
	}
}
