package main

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/doctor"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
)

// version is set by the Makefile.
var version = "unreleased"

type versionReport struct {
	Version     int    `json:"version"`
	Release     string `json:"release"`
	Glibc       string `json:"glibc,omitempty"`
	ModuleGlibc string `json:"module_glibc,omitempty"`
}

func versionCommand() *cobra.Command {
	const short = "Print the version, and the oldest glibc that this build runs on"
	return report("version", short, func(context.Context, []string) (versionReport, error) {
		module := pamconf.InstalledModule(os.DirFS("/"))
		return versionReport{api.ReportVersion, version, oldestGlibc("/proc/self/exe"), oldestGlibc(module)}, nil
	}, func(out io.Writer, v versionReport) {
		fmt.Fprintln(out, "gpu-sessiond", v.Release)
		for _, needs := range [][2]string{{"sessiond", v.Glibc}, {pamconf.Module, v.ModuleGlibc}} {
			if needs[1] != "" {
				fmt.Fprintf(out, "%s needs glibc %s or later\n", needs[0], needs[1])
			}
		}
	})
}

// oldestGlibc is the newest version among the symbols that a binary takes from glibc, or "".
func oldestGlibc(path string) (oldest string) {
	binary, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer binary.Close()
	symbols, _ := binary.ImportedSymbols() // a static binary has none
	for _, symbol := range symbols {
		needed, is := strings.CutPrefix(symbol.Version, "GLIBC_")
		if is && slices.Compare(doctor.ParseVersion(needed), doctor.ParseVersion(oldest)) > 0 {
			oldest = needed
		}
	}
	return oldest
}
