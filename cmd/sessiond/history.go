package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

type pastBooking struct {
	ID       api.BookingID  `json:"id"`
	User     string         `json:"user"`
	GPUs     api.Indexes    `json:"gpus"`
	Start    time.Time      `json:"start,omitzero"` // not set if it never had them
	End      time.Time      `json:"end"`
	GPUHours float64        `json:"gpu_hours"`
	Ending   booking.Ending `json:"ending"`
	Note     api.Text       `json:"note,omitempty"`
	Name     api.Text       `json:"name,omitempty"`
	Batch    api.BookingID  `json:"batch,omitempty"`
	Index    int            `json:"index,omitempty"`
	Exit     *int           `json:"exit_status,omitempty"`
	// Profiles has that of each MIG instance or partition by its index, which may since have gone to another.
	Profiles map[int]string `json:"profiles,omitempty"`
}

func pastBookingOf(r booking.Record) pastBooking {
	var gpus api.Indexes
	profiles := map[int]string{}
	for _, use := range r.GPUs {
		if gpus = append(gpus, use.Index); use.IsPart() {
			profiles[use.Index] = use.Part.Profile
		}
	}
	slices.Sort(gpus)
	return pastBooking{
		r.ID, r.Whose(), gpus, r.Start, r.End, r.GPUHours(r.Start, r.End), r.Ending, r.Note,
		r.Name, r.Batch, r.Index, r.Exit, profiles,
	}
}

// gpuCell is "0,5 (1g.10gb)".
func (b pastBooking) gpuCell() string {
	names := make([]string, len(b.GPUs))
	for i, index := range b.GPUs {
		if names[i] = fmt.Sprint(index); b.Profiles[index] != "" {
			names[i] += " (" + api.Text(b.Profiles[index]).String() + ")"
		}
	}
	return strings.Join(names, ",")
}

// run is the name and the exit status of a run, as cells. A command of a sweep is "lr[3]".
func (b pastBooking) run() (name, exit string) {
	if name = b.Name.String(); b.Index != 0 {
		name = fmt.Sprintf("%s[%d]", cmp.Or(name, b.Batch.String()), b.Index)
	}
	if b.Exit != nil {
		exit = fmt.Sprint(*b.Exit)
	}
	return name, exit
}

// history is the flags of the command. It prints as it reads, and keeps no more bookings than it was asked for.
type history struct {
	user          string
	last          uint
	asCSV, asJSON bool
}

// ledger visits every record, oldest first.
type ledger func(visit func(booking.Record)) (warnings []string, err error)

func historyCommand() *cobra.Command {
	var h history
	cmd := &cobra.Command{Use: "history", Short: "List the bookings that have ended", Args: cobra.NoArgs}
	cmd.RunE = action(func(ctx context.Context, _ []string) error {
		return h.print(os.Stdout, func(visit func(booking.Record)) ([]string, error) { return readLedger(ctx, visit) })
	})
	cmd.Flags().BoolVar(&h.asJSON, "json", false, "print a JSON object")
	cmd.Flags().StringVar(&h.user, "user", "", "list only the bookings of this `USER`")
	cmd.Flags().UintVar(&h.last, "last", 20, "list only the last `N` bookings; 0 lists all")
	addCSVFlag(cmd, &h.asCSV)
	return cmd
}

func (h history) print(screen io.Writer, read ledger) error {
	out, format := bufio.NewWriter(screen), h.printTable
	if h.asJSON {
		format = h.printJSON
	}
	if err := format(out, read); err != nil {
		return err
	}
	return out.Flush()
}

// each visits the bookings that the flags select.
func (h history) each(read ledger, visit func(pastBooking)) (warnings []string, err error) {
	var latest []booking.Record
	warnings, err = read(func(r booking.Record) {
		switch {
		case r.Ending == "" || h.user != "" && r.User != h.user:
		case h.last == 0:
			visit(pastBookingOf(r))
		case uint(len(latest)) == h.last:
			latest = append(latest[1:], r)
		default:
			latest = append(latest, r)
		}
	})
	for _, r := range latest {
		visit(pastBookingOf(r))
	}
	return warnings, err
}

func (h history) printTable(out io.Writer, read ledger) error {
	const alignedRows = 1000 // the columns are aligned by keeping so many
	columns, format := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), when.Brief
	rows := table{out: columns, asCSV: h.asCSV}
	rows.header = strings.Fields("id user gpus start end gpu_hours ending note name exit")
	if h.asCSV {
		format = timestamp
	}
	warnings, err := h.each(read, func(b pastBooking) {
		gpus := b.gpuCell()
		if h.asCSV {
			gpus = strings.ReplaceAll(b.GPUs.String(), ",", " ") // a spreadsheet would take 0,1 for a number
		}
		name, exit := b.run()
		rows.add(b.ID.String(), b.User, gpus, format(b.Start), format(b.End), hours(b.GPUHours), string(b.Ending),
			b.Note.String(), name, exit)
		if rows.rows%alignedRows == 0 {
			_ = columns.Flush() // out keeps the error
		}
	})
	if err != nil {
		return err
	}
	rows.end("No booking has ended yet.")
	printWarnings(os.Stderr, warnings)
	return columns.Flush()
}

func (h history) printJSON(out io.Writer, read ledger) error {
	fmt.Fprintf(out, "{\n  \"version\": %d,\n  \"bookings\": [", api.ReportVersion)
	separator, end := "\n    ", "]"
	warnings, err := h.each(read, func(b pastBooking) {
		fmt.Fprint(out, separator)
		_ = printJSON(out, "    ", b, "") // it was read from JSON, and out keeps its own error
		separator, end = ",\n    ", "\n  ]"
	})
	if fmt.Fprint(out, end); err == nil && warnings != nil {
		fmt.Fprint(out, ",\n  \"warnings\": ")
		err = printJSON(out, "  ", warnings, "")
	}
	fmt.Fprintln(out, "\n}")
	return err
}
