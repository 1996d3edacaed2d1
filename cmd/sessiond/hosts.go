package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/cmd/sessiond/internal/hosts"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const (
	hostsTimeout = 15 * time.Second
	// orderedFor is how long the table waits to be in the list's order. After that, a host is shown when it answers.
	orderedFor = 2 * time.Second
)

// hostList is the value of --hosts, which can be repeated.
type hostList struct{ hosts.List }

func (*hostList) String() string { return "" }
func (*hostList) Type() string   { return "LIST" }

func (l *hostList) Set(text string) error {
	err := l.Add(text)
	if err == nil && l.List == nil {
		return errors.New("name at least one host, or use --all-hosts for your default list")
	}
	return err
}

// withHosts lets a status command ask other machines in place of this one's daemon.
func withHosts(cmd *cobra.Command) *cobra.Command {
	var given hostList
	flags, timeout, here := cmd.Flags(), length(hostsTimeout), cmd.RunE
	flags.Var(&given, "hosts", "ask these machines over ssh, as in a,b,c or 'gpu[01-08]'")
	all := flags.Bool("all-hosts", false,
		"ask the machines in $"+hosts.Variable+", ~/.config/sessiond/hosts or "+hosts.SiteFile)
	flags.Var(&timeout, "timeout", "with --hosts or --all-hosts: how long to wait for a machine")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		switch elsewhere := *all || given.List != nil; {
		case !elsewhere && flags.Changed("timeout"):
			return errors.New("--timeout needs --hosts or --all-hosts")
		case !elsewhere:
			return here(cmd, args)
		case flags.Changed("watch"):
			return errors.New("--watch is for this machine only, since each update would log in to every host")
		case *all && given.List != nil:
			return errors.New("give either --hosts or --all-hosts, not both")
		case *all:
			given.List, err = hosts.Default()
		}
		if err == nil {
			asJSON, _ := flags.GetBool("json") // report has defined it
			err = showHosts(cmd.Context(), given.List, time.Duration(timeout), asJSON)
		}
		return withStatus(err, exitFailed)
	}
	return cmd
}

type hostsReport struct {
	Version int            `json:"version"`
	Hosts   []hosts.Answer `json:"hosts"`
}

func showHosts(ctx context.Context, list hosts.List, timeout time.Duration, asJSON bool) error {
	// The ssh processes are in sessions of their own, and end only through ctx. So must a closed pipe end them.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	coming, err := hosts.Ask(ctx, list, timeout)
	if err != nil {
		return err
	}
	if !asJSON {
		table := newHostsTable(os.Stdout, list, stdoutPalette())
		return failedHosts(collectAnswers(list, coming, table.print))
	}
	answers := collectAnswers(list, coming, func(hosts.Answer) {})
	if err := printJSON(os.Stdout, "", hostsReport{api.ReportVersion, answers}, "\n"); err != nil {
		return err
	}
	return failedHosts(answers)
}

// collectAnswers returns them in the list's order, and shows each on the way.
func collectAnswers(list hosts.List, coming <-chan hosts.Answer, show func(hosts.Answer)) []hosts.Answer {
	answers, missing := make([]hosts.Answer, len(list)), len(list)
	keep := func(a hosts.Answer) hosts.Answer {
		answers[slices.Index(list, a.Host)] = a
		missing--
		return a
	}
	for impatient := time.After(orderedFor); missing > 0 && impatient != nil; {
		select {
		case a := <-coming:
			keep(a)
		case <-impatient:
			impatient = nil
		}
	}
	for _, a := range answers {
		if a.Host != "" {
			show(a)
		}
	}
	for missing > 0 {
		show(keep(<-coming))
	}
	return answers
}

func failedHosts(answers []hosts.Answer) error {
	var failed []string
	for _, a := range answers {
		if a.Status == nil || a.Status.Err() != nil {
			failed = append(failed, string(a.Host))
		}
	}
	if failed == nil {
		return nil
	}
	return fmt.Errorf("these hosts gave no status, or have a problem: %s", strings.Join(failed, ", "))
}
