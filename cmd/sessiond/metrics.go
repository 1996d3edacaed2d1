package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func metricsCommand() *cobra.Command {
	return report("metrics", "Print metrics in Prometheus's text format",
		fromDaemon((*api.Client).GetMetrics), printMetrics)
}

// printMetrics writes the format itself. Prometheus's client would slow the start of every command.
func printMetrics(out io.Writer, m api.Metrics) {
	family := func(name, kind, help string) string {
		fmt.Fprintf(out, "# HELP sessiond_%s %s\n# TYPE sessiond_%[1]s %[3]s\n", name, help, kind)
		return "sessiond_" + name
	}
	gauge := func(name, help string, value int64) { fmt.Fprintln(out, family(name, "gauge", help), value) }
	printSeries(out, family("logins_total", "counter", "Logins that the daemon handled, not counting root's."),
		"outcome", m.Logins)

	name := family("login_decision_seconds", "histogram", "Time that the PAM module took to place and check a login.")
	h := m.DecisionTime
	for i, bound := range h.Bounds {
		fmt.Fprintf(out, "%s_bucket{le=\"%g\"} %d\n", name, bound, h.Counts[i])
	}
	fmt.Fprintf(out, "%s_bucket{le=\"+Inf\"} %d\n%[1]s_sum %[3]g\n%[1]s_count %[2]d\n", name, h.Count, h.Sum)

	printSeries(out, family("gpus", "gauge", "GPUs in each state."), "state", m.GPUs)
	printSeries(out, family("strays", "gauge", "Processes that have a GPU open without a job or a booking."),
		"standing", m.Strays)
	printSeries(out, family("kills_total", "counter", "Signals sent to processes that had no right to their GPU."),
		"signal", m.Kills)
	gauge("queue_length", "Requests that are waiting for GPUs.", int64(m.QueueLength))
	name = family("scan_age_seconds", "gauge", "Time since the last successful scan for processes that use a GPU.")
	fmt.Fprintf(out, "%s %.3f\n", name, m.ScanAgeSeconds)
	gauge("problems", "Problems that sessiond status lists.", int64(m.Problems))
	gauge("goroutines", "Goroutines of the daemon.", int64(m.Goroutines))
	// A file of metrics outlives a daemon that has died, and only its age shows that.
	gauge("metrics_timestamp_seconds", "Unix time at which these metrics were printed.", time.Now().Unix())
}

func printSeries[T ~string](out io.Writer, name, label string, values map[T]int) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintf(out, "%s{%s=%q} %d\n", name, label, key, values[key])
	}
}
