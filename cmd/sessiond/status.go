package main

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func statusCommand() *cobra.Command {
	return report("status", "Show the GPUs, and whether the daemon is healthy", fromDaemon((*api.Client).GetStatus), printStatus)
}

func printStatus(out io.Writer, status api.Status) {
	if len(status.GPUs) == 0 {
		fmt.Fprintln(out, "No NVIDIA GPU was found. Any that appears will be closed to logins.")
	} else {
		fmt.Fprintln(out, "GPU\tMODEL\tPCI ADDRESS\tNODE\tOPEN TO")
	}
	for _, gpu := range status.GPUs {
		openTo := "Slurm jobs"
		if !gpu.Managed {
			openTo = "all"
		}
		fmt.Fprintf(out, "%d\t%s\t%s\t/dev/nvidia%d\t%s\n", gpu.Index, gpu.Model, gpu.Bus, gpu.Device.Minor, openTo)
	}
	printWarnings(out, status.Warnings)
}

func sessionsCommand() *cobra.Command {
	return report("sessions", "List logins, and where each was placed", fromDaemon((*api.Client).ListSessions), printSessions)
}

func printSessions(out io.Writer, sessions api.Sessions) {
	if len(sessions.Sessions) == 0 {
		fmt.Fprintln(out, "Nobody but root is logged in.")
		return
	}
	fmt.Fprintln(out, "USER\tSERVICE\tSINCE\tPLACED\tGPUS\tSCOPE")
	for _, s := range sessions.Sessions {
		placed := string(s.Outcome)
		if s.Outcome == api.Adopted {
			placed = "job " + s.Job.String()
		}
		fmt.Fprintf(out, "%s\t%s\t%s\t%s\t%s\t%s\n", s.User, cmp.Or(s.Service, "-"), formatTime(s.Since), placed, cmp.Or(s.GPUs.String(), "none"), s.Scope)
	}
}
