package main

import (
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

func TestManualsCommandsAreAccepted(t *testing.T) {
	command := regexp.MustCompile("(?m)(?:^|`)(?:\\$ )?(?:sudo )?sessiond ([^`#>\n]+)")
	word := regexp.MustCompile(`"[^"]*"|\S+`)
	for path, page := range manual(t) {
		for _, found := range command.FindAllStringSubmatch(page, -1) {
			if strings.Contains(found[1], "[") { // a synopsis
				continue
			}
			root := rootCommand()
			root.InitDefaultCompletionCmd()
			cmd, args, err := root.Find(joinTimes(root, word.FindAllString(found[1], -1)))
			if err == nil {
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
	for file := range strings.SplitSeq(strings.TrimPrefix(strings.Replace(examples[0], "\n", "\n"+examples[1], 1), "# "), "\n# ") {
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
			if !there || link[2] != "" && !strings.Contains(strings.ReplaceAll(strings.ToLower(target), " ", "-"), "#-"+link[2]+"\n") {
				t.Errorf("%s: %s", path, link[0])
			}
		}
	}
}
