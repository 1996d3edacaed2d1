package main

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func metricsCommand() *cobra.Command {
	return report("metrics", "Print metrics in Prometheus's text format", fromDaemon((*api.Client).GetMetrics), printMetrics)
}

// printMetrics writes the format itself. Prometheus's client would slow the start of every command.
func printMetrics(out io.Writer, m api.Metrics) {
	family := func(name, kind, help string) string {
		fmt.Fprintf(out, "# HELP sessiond_%s %s\n# TYPE sessiond_%[1]s %[3]s\n", name, help, kind)
		return "sessiond_" + name
	}
	printSeries(out, family("logins_total", "counter", "Logins of all but root that the daemon placed."), "outcome", m.Logins)

	name, h := family("login_decision_seconds", "histogram", "Time from the module's first call until its proof."), m.DecisionTime
	for i, bound := range h.Bounds {
		fmt.Fprintf(out, "%s_bucket{le=\"%g\"} %d\n", name, bound, h.Counts[i])
	}
	fmt.Fprintf(out, "%s_bucket{le=\"+Inf\"} %d\n%[1]s_sum %[3]g\n%[1]s_count %[2]d\n", name, h.Count, h.Sum)

	printSeries(out, family("gpus", "gauge", "GPUs in each state."), "state", m.GPUs)
	printSeries(out, family("strays", "gauge", "Processes that hold a GPU without a claim."), "standing", m.Strays)
	printSeries(out, family("kills_total", "counter", "Signals sent to such processes."), "signal", m.Kills)
	fmt.Fprintln(out, family("queue_length", "gauge", "Requests that wait for GPUs."), m.QueueLength)
	fmt.Fprintf(out, "%s %.3f\n", family("scan_age_seconds", "gauge", "Time since the last good scan for holders."), m.ScanAgeSeconds)
	fmt.Fprintln(out, family("problems", "gauge", "Problems that sessiond status lists."), m.Problems)
	fmt.Fprintln(out, family("goroutines", "gauge", "Goroutines of the daemon."), m.Goroutines)
}

func printSeries[T ~string](out io.Writer, name, label string, values map[T]int) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintf(out, "%s{%s=%q} %d\n", name, label, key, values[key])
	}
}
