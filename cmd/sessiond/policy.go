package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

func reloadCommand() *cobra.Command {
	return report("reload", "Apply the policy file, also to users who are logged in",
		func(ctx context.Context, _ []string) (api.Status, error) {
			status, err := ask(ctx, (*api.Client).ReloadPolicy)
			if loaded, loadErr := policy.Load(policy.File); err == nil && loadErr == nil {
				status.Warnings = append(status.Warnings, loaded.Unknown()...)
			}
			return status, err
		},
		func(out io.Writer, status api.Status) {
			fmt.Fprintf(out, "Reloaded %s.\n", policy.File)
			printWarnings(out, status.Warnings)
		})
}

type policyReport struct {
	Version  int           `json:"version"`
	Policy   policy.Policy `json:"policy"`
	Warnings []string      `json:"warnings,omitempty"`
	text     string
}

func checkCommand() *cobra.Command {
	cmd := report("check [FILE]", "Check a policy file for errors, without applying it", checkPolicy, printPolicyReport)
	cmd.Args = cobra.MaximumNArgs(1)
	return cmd
}

func checkPolicy(_ context.Context, args []string) (policyReport, error) {
	path := policy.File
	if len(args) > 0 {
		path = args[0]
	}
	text := path + " is valid.\n"
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if path != policy.File {
			return policyReport{}, fmt.Errorf("%s does not exist", path)
		}
		text = path + " does not exist, so the defaults apply.\n"
	}
	loaded, err := policy.Load(path)
	return policyReport{api.ReportVersion, loaded, loaded.Unknown(), text}, err
}

func showCommand() *cobra.Command {
	const short = "Print the policy that the daemon is using"
	return report("show", short, func(ctx context.Context, _ []string) (policyReport, error) {
		text, err := ask(ctx, (*api.Client).GetPolicy)
		if err != nil {
			return policyReport{}, err
		}
		inForce, err := policy.Parse("the policy in force", []byte(text))
		if err != nil {
			return policyReport{}, err
		}
		whole, err := inForce.TOML() // the daemon leaves some defaults out
		if remark, _, _ := strings.Cut(text, "\n"); strings.HasPrefix(remark, "#") {
			whole = remark + "\n" + whole
		}
		return policyReport{Version: api.ReportVersion, Policy: inForce, text: whole}, err
	}, printPolicyReport)
}

func printPolicyReport(out io.Writer, r policyReport) {
	fmt.Fprint(out, r.text)
	printWarnings(out, r.Warnings)
}
