package main

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

func sessionsCommand() *cobra.Command {
	const short = "List the open logins, with the job and the GPUs of each"
	return report("sessions", short, fromDaemon((*api.Client).ListSessions), printSessions)
}

func printSessions(out io.Writer, sessions api.Sessions) {
	if len(sessions.Sessions) == 0 {
		fmt.Fprintln(out, "Nobody but root is logged in.")
		return
	}
	fmt.Fprintln(out, "USER\tSERVICE\tSINCE\tACCESS\tGPUS\tSCOPE")
	for _, s := range sessions.Sessions {
		placed := string(s.Outcome)
		if s.Outcome == api.Adopted {
			placed = "job " + s.Job.String()
		}
		fmt.Fprintf(out, "%s\t%s\t%s\t%s\t%s\t%s\n", s.User, cmp.Or(s.Service, "-"), when.Brief(s.Since),
			placed, cmp.Or(s.GPUs.String(), "none"), s.Scope)
	}
}
