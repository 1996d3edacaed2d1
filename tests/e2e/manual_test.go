package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// block is one fenced example of the manual. docs/lab.md describes the comments that can precede it.
type block struct {
	place, language, text string
	first                 string // a command that prepares for it
	slurm, parseOnly      bool
}

var (
	fencedBlock   = regexp.MustCompile("(?m)((?:^<!-- test: .* -->\n)*)^ *```(\\w*)\n((?s:.*?))^ *```$")
	callsSessiond = regexp.MustCompile(`(?:^|[;|&(]) *(?:sudo )?sessiond(?: |$)`)
)

func manualBlocks(t *testing.T) (blocks []block) {
	t.Helper()
	pages, _ := filepath.Glob("../../docs/*.md") // fails only for a bad pattern
	for _, page := range append(pages, "../../README.md", "../../SECURITY.md") {
		content, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		text := string(content)
		for _, at := range fencedBlock.FindAllStringSubmatchIndex(text, -1) {
			b := block{
				place:    fmt.Sprintf("%s:%d", filepath.Base(page), 1+strings.Count(text[:at[4]], "\n")),
				language: text[at[4]:at[5]], text: text[at[6]:at[7]],
			}
			for comment := range strings.Lines(text[at[2]:at[3]]) {
				comment = strings.TrimSuffix(strings.TrimPrefix(comment, "<!-- test: "), " -->\n")
				switch first, isFirst := strings.CutPrefix(comment, "first "); {
				case isFirst:
					b.first = first
				case comment == "machine slurm":
					b.slurm = true
				case strings.HasPrefix(comment, "parse only, because "):
					b.parseOnly = true
				default:
					t.Fatalf("%s: docs/lab.md lists no comment like %q", b.place, comment)
				}
			}
			blocks = append(blocks, b)
		}
	}
	return blocks
}

// step is a command that calls sessiond. In a console block, the manual also shows what it prints.
type step struct{ command, output string }

func (b block) steps() (steps []step) {
	var all []step
	text := strings.ReplaceAll(b.text, "\\\n", "")
	switch b.language {
	case "sh", "bash":
		for line := range strings.Lines(text) {
			all = append(all, step{command: strings.TrimSpace(line)})
		}
	case "console":
		for _, part := range strings.Split("\n"+text, "\n$ ")[1:] {
			command, output, _ := strings.Cut(part, "\n")
			all = append(all, step{command, strings.TrimSpace(output)})
		}
	}
	for _, s := range all {
		if callsSessiond.MatchString(s.command) {
			steps = append(steps, s)
		}
	}
	return steps
}

// runExamples runs each block's steps in one shell of alice's, and calls reset after each block.
func runExamples(t *testing.T, slurm bool, edit *strings.Replacer, reset func(*testing.T)) {
	ran := 0
	for _, b := range manualBlocks(t) {
		if b.parseOnly || b.slurm != slurm || len(b.steps()) == 0 {
			continue
		}
		ran++
		t.Run(b.place, func(t *testing.T) {
			defer reset(t)
			script := []string{"exec </dev/null", b.first}
			for _, s := range b.steps() {
				// "set -e" would miss a failure on the left of "&&".
				script = append(script, "{ "+edit.Replace(s.command), `} || { echo "exit status $?"; exit 1; }`)
			}
			printed := login(t, "alice").run("%s", strings.Join(script, "\n"))
			for _, s := range b.steps() {
				wantText(t, withoutNumbers(printed), withoutNumbers(s.output))
			}
		})
	}
	if ran == 0 {
		t.Error("no example was found")
	}
}

func withoutNumbers(text string) string {
	return regexp.MustCompile(`\d+`).ReplaceAllString(steady(text), "N")
}

// inManualsMachine provides what the examples take for granted: A100s, nvidia-smi, python and sudo.
func inManualsMachine(t *testing.T) {
	t.Helper()
	inBareBox(t, "") // the guest's GPUs cannot be renamed
	installStandInSMI(t)
	root(t).run(`sed -i 's/Stand-in GPU/NVIDIA A100-SXM4-80GB/' /proc/driver/nvidia/gpus/*/information &&
		printf '%%s\n' 'alice ALL=(ALL) NOPASSWD: ALL' "Defaults secure_path=$PATH" >/etc/sudoers.d/alice &&
		printf '#!/bin/sh\ntry-open | grep "nvidia[0-9] open"\n' | install /dev/stdin /usr/local/bin/python`)
}

func TestManualWithBookings(t *testing.T) {
	inManualsMachine(t)
	login(t, "alice").run(`cp /etc/slurm/*.conf . && sed -i 's/\blab\b/gpu01/g' *.conf`) // for doctor --slurm-conf
	root(t).run("systemctl stop slurmd slurmctld && rm -r /etc/slurm")
	install(t)
	original := root(t).run("cat %s", policyFile) + "\n"
	reset := func(t *testing.T) {
		root(t).await(`for id in $(sessiond bookings --json | sed -n 's/^ *"id": \([0-9]*\),/\1/p'); do
			sessiond release $id; done; sessiond bookings | grep 'Nothing is booked'`)
		changePolicy(t, original)
	}
	runExamples(t, false, strings.NewReplacer("$dir", "/tmp"), reset)

	for _, b := range manualBlocks(t) {
		if b.language != "toml" || b.parseOnly {
			continue
		}
		t.Run(b.place, func(t *testing.T) {
			writeFile(t, policyFile, b.text)
			root(t).run("sessiond policy check && sessiond policy reload")
			inForce := decode[struct{ Policy any }](t, root(t).run("sessiond policy show --json"))
			inFile := decode[struct{ Policy any }](t, root(t).run("sessiond policy check --json"))
			wantEqual(t, "the policy in force", fmt.Sprint(inForce), fmt.Sprint(inFile))
		})
	}
}

func TestManualUnderSlurm(t *testing.T) {
	inManualsMachine(t)
	install(t)
	j := submit(t, "alice", "--gres=gpu:1")
	runExamples(t, true, strings.NewReplacer("1234", j.id), func(t *testing.T) {
		login(t, "alice").run("sessiond job use auto")
	})
}
