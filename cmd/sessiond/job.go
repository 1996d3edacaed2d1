package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

func jobListCommand() *cobra.Command {
	const short = "List your Slurm jobs on this node"
	return report("list", short, fromDaemon((*api.Client).ListJobs), func(out io.Writer, jobs api.Jobs) {
		if len(jobs.Jobs) > 0 {
			fmt.Fprintln(out, "JOB\tUSER\tSTATE\tSTARTED")
		}
		for _, job := range jobs.Jobs {
			fmt.Fprintf(out, "%d\t%s\t%s\t%s\n", job.ID, job.UID.Name(), job.State, when.Brief(job.Started))
		}
		printNextLogin(out, jobs)
	})
}

func jobUseCommand() *cobra.Command {
	cmd := report("use JOB|none|auto", "Choose which job your next logins join", useJob, printNextLogin)
	cmd.Args = cobra.MatchAll(cobra.ExactArgs(1), func(_ *cobra.Command, args []string) error {
		if isKeyword(api.Choice(args[0])) || slurm.IsJobName(args[0]) {
			return nil
		}
		return fmt.Errorf(`%.40q is not a job's number, "none" or "auto"`, args[0])
	})
	return cmd
}

func isKeyword(choice api.Choice) bool { return choice == api.ChooseNone || choice == api.ChooseAuto }

func useJob(ctx context.Context, args []string) (api.Jobs, error) {
	choice := api.Choice(args[0])
	if !isKeyword(choice) {
		job, err := slurm.ResolveJob(ctx, args[0])
		if err != nil {
			return api.Jobs{}, err
		}
		choice = api.Choice(job.String())
	}
	return ask(ctx, func(client *api.Client, ctx context.Context) (api.Jobs, error) {
		if err := client.UseJob(ctx, choice); err != nil {
			return api.Jobs{}, err
		}
		return client.ListJobs(ctx)
	})
}

func printNextLogin(out io.Writer, jobs api.Jobs) {
	if jobs.Next != 0 {
		fmt.Fprintf(out, "Your next login joins job %d. It will end when that job ends.\n", jobs.Next)
	} else {
		fmt.Fprintf(out, "Your next login joins no job: %s.\n", jobs.Reason)
	}
}
