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
	cmd := &cobra.Command{
		Use: "enable", Args: cobra.NoArgs,
		Short: "Turn gpu-sessiond on, so that users need a job or a booking to open a GPU",
		Long: `Turn gpu-sessiond on, so that users need a job or a booking to open a GPU.

This writes the policy and a systemd drop-in, starts the daemon, adds two lines
to PAM's files and tests a login. If a step fails, it undoes its changes.
If everything is set up already, it changes and restarts nothing.`,
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.DryRun, "dry-run", false, "show what would change, and change nothing")
	check := flags.Bool("check", false, "like --dry-run, but exit 1 if anything would change")
	asJSON := flags.Bool("json", false, changesAsJSON)
	audit := flags.Bool("audit", false, "leave the GPUs open, and only log what would be done (undo: --audit=false)")
	docker := flags.Bool("docker", false, "limit each container to its creator's GPUs (undo: --docker=false)")
	amd := flags.Bool("amd", false, "require a job or a booking for AMD GPUs too (undo: --amd=false)")
	flags.StringSliceVar(&options.Exempt, "exempt", nil, "let these `users` open every GPU (adds to exempt.users)")
	flags.StringVar((*string)(&options.Displays), "displays", "",
		`for a GPU that drives a display: leave it "open" to everyone, or "close" it`)
	flags.BoolVar(&options.KeepPAM, "keep-pam", false, "leave PAM's files unchanged, and print the lines to add")
	flags.BoolVar(&options.Image, "image", false, "in the chroot of a node image: write the files, and start nothing")
	cmd.MarkFlagsMutuallyExclusive("image", "displays")
	cmd.MarkFlagsMutuallyExclusive("image", "docker")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		known := []setup.Displays{setup.Undecided, setup.OpenDisplays, setup.CloseDisplays}
		if !slices.Contains(known, options.Displays) {
			return errors.New(`--displays must be "open" or "close"`)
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
		if flags.Changed("amd") {
			options.AMD = amd
		}
		if !*check && !*asJSON && term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) {
			options.Ask = asker(bufio.NewScanner(os.Stdin))
		}
		options.Admin, options.DryRun = admin(ctx), options.DryRun || *check
		changed, err := reportChanges(*asJSON, func(out io.Writer) (setup.Report, error) {
			return setup.EnableAndReport(ctx, options, out)
		})
		if err == nil && changed && *check {
			return errors.New("enable would change this machine. To make the changes, run it without --check")
		}
		return err
	})
	return cmd
}

func disableCommand() *cobra.Command {
	var asJSON bool
	cmd := plain("disable", "Turn gpu-sessiond off, so that everyone can open every GPU",
		func(ctx context.Context) error {
			_, err := reportChanges(asJSON, func(out io.Writer) (setup.Report, error) {
				return setup.DisableAndReport(ctx, out)
			})
			return err
		})
	cmd.Flags().BoolVar(&asJSON, "json", false, changesAsJSON)
	return cmd
}

const changesAsJSON = "print the changes as a JSON object, and the usual text on stderr"

func reportChanges(asJSON bool, run func(steps io.Writer) (setup.Report, error)) (changed bool, _ error) {
	steps := os.Stdout
	if asJSON {
		steps = os.Stderr
	}
	report, err := run(steps)
	if err == nil && asJSON {
		err = printJSON(os.Stdout, "", report, "\n")
	}
	return report.Changed, err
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
			answer := strings.ToLower(strings.TrimSpace(answers.Text()))
			if slices.Contains([]string{"y", "yes", "n", "no"}, answer) {
				return answer[0] == 'y', nil
			}
		}
		return false, errors.New("the question was not answered, so nothing was changed")
	}
}

func doctorCommand() *cobra.Command {
	var conf, version, node, user string
	examine := func(ctx context.Context, _ []string) (doctor.Report, error) {
		if conf != "" {
			return doctor.ExamineSlurm(conf, doctor.ParseVersion(version), node)
		}
		return doctor.Examine(ctx, user), nil
	}
	cmd := report("doctor", "Test a login, and look for setup errors and ways around the GPU rules",
		examine, printFindings)
	flags := cmd.Flags()
	flags.StringVar(&conf, "slurm-conf", "",
		"check only this slurm.conf, and the cgroup.conf and gres.conf beside it")
	flags.StringVar(&version, "slurm-version", "", "with --slurm-conf: the version of Slurm, such as 24.11.5")
	flags.StringVar(&node, "node", "", "with --slurm-conf: the node to check (default all)")
	flags.StringVar(&user, "user", trial.Nobody, "the user for the trial login, who must have no job or booking")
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

var resultColours = map[doctor.Result]colour{doctor.Pass: green, doctor.Warn: yellow, doctor.Fail: red}

func printFindings(out io.Writer, report doctor.Report) {
	colours := stdoutPalette()
	for _, f := range report.Findings {
		label, paint := string(f.Result), resultColours[f.Result]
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
