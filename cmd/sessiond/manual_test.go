package main

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/doctor"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// manual returns each page's text by its path. The end-to-end tests run the examples that need a machine.
func manual(t *testing.T) map[string]string {
	t.Helper()
	t.Chdir("../..")
	paths, _ := filepath.Glob("docs/*.md")
	pages := map[string]string{}
	for _, path := range append(paths, "README.md", "SECURITY.md") {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[path] = string(text)
	}
	return pages
}

func blocks(page, language string) (texts []string) {
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		texts = append(texts, block[1])
	}
	return texts
}

// arguments splits the rest of a command as a shell would, up to a comment, a redirection or the next command.
func arguments(rest string) (args []string) {
	for _, word := range regexp.MustCompile(`(?:"[^"]*"|'[^']*'|[^\s;|&)])+|\S`).FindAllString(rest, -1) {
		if strings.ContainsAny(word[:1], "#;|&<>)") || strings.HasPrefix(word, "2>") {
			break
		}
		args = append(args, strings.NewReplacer(`"`, "", "'", "").Replace(word))
	}
	return args
}

// The end-to-end tests run these too, unless a block says why it cannot be run.
func TestManualsExamplesPassEveryCheckOfUsage(t *testing.T) {
	call := regexp.MustCompile(`(?m)(?:^\$? *|[;|&(] *)(?:sudo )?sessiond\b`)
	var disarm func(*cobra.Command)
	disarm = func(cmd *cobra.Command) {
		if !cmd.HasSubCommands() || !cmd.HasParent() { // a group's own RunE is the error for a missing subcommand
			cmd.RunE = func(*cobra.Command, []string) error { return nil }
		}
		for _, sub := range cmd.Commands() {
			disarm(sub)
		}
	}
	checked := 0
	for path, page := range manual(t) {
		script := strings.ReplaceAll(strings.Join(blocks(page, "(?:sh|bash|console)"), ""), "\\\n", "")
		for _, found := range call.FindAllStringIndex(script, -1) {
			rest, _, _ := strings.Cut(script[found[1]:], "\n")
			if strings.HasPrefix(rest, ":") { // an error message
				continue
			}
			root := rootCommand()
			disarm(root)
			root.SetOut(io.Discard)
			root.SetArgs(joinTimes(root, append([]string{}, arguments(rest)...)))
			if err := root.Execute(); err != nil {
				t.Errorf("%s: sessiond%s: %v", path, rest, err)
			}
			checked++
		}
	}
	if checked == 0 {
		t.Error("no example was found")
	}
}

func TestManualsTextNamesOnlyRealCommandsAndFlags(t *testing.T) {
	for path, page := range manual(t) {
		for _, found := range regexp.MustCompile("`(?:sudo )?sessiond ([^`]+)`").FindAllStringSubmatch(page, -1) {
			if strings.Contains(found[1], " [") { // a synopsis
				continue
			}
			root := rootCommand()
			root.InitDefaultCompletionCmd()
			cmd, args, err := root.Find(joinTimes(root, arguments(found[1])))
			if err == nil {
				cmd.InitDefaultHelpFlag()
				err = cmd.ParseFlags(args)
			}
			if err != nil {
				t.Errorf("%s: sessiond %s: %v", path, found[1], err)
			}
		}
	}
}

func TestManualHasEveryCommandAndFlag(t *testing.T) {
	page := manual(t)["docs/commands.md"]
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if !cmd.Hidden && !regexp.MustCompile("[` ]"+cmd.Name()+"[` ]").MatchString(page) {
			t.Errorf("%s is missing", cmd.CommandPath())
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !strings.Contains(page, "--"+flag.Name) {
				t.Errorf("%s --%s is missing", cmd.CommandPath(), flag.Name)
			}
		})
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(rootCommand())
}

func TestManualsPoliciesAreValid(t *testing.T) {
	for path, page := range manual(t) {
		for _, text := range blocks(page, "toml") {
			if _, err := policy.Parse(path, []byte(text)); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestManualsSlurmConfigurationPassesDoctor(t *testing.T) {
	examples, dir := blocks(manual(t)["docs/slurm.md"], "ini"), t.TempDir()
	files := strings.TrimPrefix(strings.Replace(examples[0], "\n", "\n"+examples[1], 1), "# ")
	for file := range strings.SplitSeq(files, "\n# ") {
		name, _, _ := strings.Cut(file, ".conf")
		if err := os.WriteFile(filepath.Join(dir, name+".conf"), []byte("# "+file), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	report, err := doctor.ExamineSlurm(filepath.Join(dir, "slurm.conf"), doctor.Version{24, 11}, "gpu01")
	if err != nil {
		t.Fatal(err)
	}
	for _, finding := range report.Findings {
		if finding.Result != doctor.Pass {
			t.Errorf("%+v", finding)
		}
	}
}

func TestManualsLinksLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for path, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`).FindAllStringSubmatch(page, -1) {
			target, there := page, true
			if link[1] != "" {
				target, there = pages[filepath.Join(filepath.Dir(path), link[1])]
			}
			if filepath.Ext(link[1]) == ".svg" {
				_, err := os.Stat(filepath.Join(filepath.Dir(path), link[1]))
				there = err == nil
			}
			anchors := strings.ReplaceAll(strings.ToLower(target), " ", "-")
			if !there || link[2] != "" && !strings.Contains(anchors, "#-"+link[2]+"\n") {
				t.Errorf("%s: %s", path, link[0])
			}
		}
	}
}
