package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/doctor"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/setup"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/trial"
)

func enableCommand() *cobra.Command {
	var options setup.Options
	cmd := &cobra.Command{Use: "enable", Short: "Close the GPUs: lay the floor, start the daemon and add the PAM lines", Args: cobra.NoArgs}
	flags := cmd.Flags()
	flags.BoolVar(&options.DryRun, "dry-run", false, "only show what would change")
	audit := flags.Bool("audit", false, "close nothing, and log what would be done; --audit=false ends that")
	docker := flags.Bool("docker", false, "give each container its creator's GPUs; --docker=false ends that")
	flags.StringSliceVar(&options.Exempt, "exempt", nil, "add users to exempt.users")
	flags.StringVar((*string)(&options.Displays), "displays", "", `"open" or "close" the cards that drive a display`)
	flags.BoolVar(&options.KeepPAM, "keep-pam", false, "do all but change PAM's files")
	flags.BoolVar(&options.Image, "image", false, "in the chroot of a node image: write the files, and start nothing")
	cmd.MarkFlagsMutuallyExclusive("image", "displays")
	cmd.MarkFlagsMutuallyExclusive("image", "docker")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !slices.Contains([]setup.Displays{setup.Undecided, setup.OpenDisplays, setup.CloseDisplays}, options.Displays) {
			return errors.New(`--displays is "open" or "close"`)
		}
		return nil
	}
	cmd.RunE = action(func(ctx context.Context, _ []string) error {
		if flags.Changed("audit") {
			options.Audit = audit
		}
		if flags.Changed("docker") {
			options.Docker = docker
		}
		if term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) {
			options.Ask = asker(bufio.NewScanner(os.Stdin))
		}
		options.Admin = admin(ctx)
		return setup.Enable(ctx, options, os.Stdout)
	})
	return cmd
}

// admin returns who has become root, by sudo or by su, or "".
func admin(ctx context.Context) string {
	name := os.Getenv("SUDO_USER")
	text, _ := os.ReadFile("/proc/self/loginuid") // a kernel without auditing has none
	if uid, err := strconv.ParseUint(string(text), 10, 32); err == nil && (name == "" || name == "root") {
		if known, err := api.UID(uid).LookUp(ctx); err == nil {
			name = known
		}
	}
	if name == "root" {
		return ""
	}
	return name
}

func asker(answers *bufio.Scanner) func(string) (bool, error) {
	return func(question string) (bool, error) {
		for fmt.Print(question, " [y/n] "); answers.Scan(); fmt.Print("Please answer y or n: ") {
			if answer := strings.ToLower(strings.TrimSpace(answers.Text())); slices.Contains([]string{"y", "yes", "n", "no"}, answer) {
				return answer[0] == 'y', nil
			}
		}
		return false, errors.New("there was no answer, and nothing was changed")
	}
}

func doctorCommand() *cobra.Command {
	var conf, version, node, user string
	cmd := report("doctor", "Prove the gate with a trial login, and check what could get around it", func(ctx context.Context, _ []string) (doctor.Report, error) {
		if conf != "" {
			return doctor.ExamineSlurm(conf, doctor.ParseVersion(version), node)
		}
		return doctor.Examine(ctx, user), nil
	}, printFindings)
	flags := cmd.Flags()
	flags.StringVar(&conf, "slurm-conf", "", "check only this slurm.conf, with the files beside it")
	flags.StringVar(&version, "slurm-version", "", "the version that it is for, as in 24.11.5")
	flags.StringVar(&node, "node", "", "the node to check it for (default all)")
	flags.StringVar(&user, "user", trial.Nobody, "who makes the trial login; they must have no job or booking")
	cmd.MarkFlagsMutuallyExclusive("slurm-conf", "user")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case conf == "" && (flags.Changed("slurm-conf") || version+node != ""):
			return errors.New("give the path of a slurm.conf with --slurm-conf")
		case version != "" && len(doctor.ParseVersion(version)) < 2:
			return fmt.Errorf("%.40q is not a version of Slurm, such as 24.11 or 22.05.8", version)
		}
		return nil
	}
	return cmd
}

func printFindings(out io.Writer, report doctor.Report) {
	colours := stdoutPalette()
	for _, f := range report.Findings {
		label, paint := string(f.Result), map[doctor.Result]colour{doctor.Pass: green, doctor.Warn: yellow, doctor.Fail: red}[f.Result]
		if f.Result == doctor.Unknown {
			label, f.Text = "?", "could not tell: "+f.Text
		}
		lines := wrap(fit(label, 6), f.Check+": "+api.Text(strings.ReplaceAll(f.Text, "\n", " ")).String())
		lines[0] = colours.paint(paint, label) + lines[0][len(label):]
		printLines(out, lines)
		// These are for copying, so they stay whole.
		if f.File != "" {
			fmt.Fprintln(out, "      at: ", api.Text(f.String()))
		}
		if f.Fix != "" {
			fmt.Fprintln(out, "      fix:", api.Text(f.Fix))
		}
	}
}
