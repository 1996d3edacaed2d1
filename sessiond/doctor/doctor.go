// Package doctor checks that the GPU rules are in force and that nothing gets around them, and says how to fix it.
package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// Result is how a check came out.
type Result string

// Only a Fail makes the report fail.
const (
	Pass    Result = "pass"
	Warn    Result = "warn"
	Fail    Result = "fail"
	Unknown Result = "unknown" // it could not tell
)

// Finding is one thing that a check found.
type Finding struct {
	Check  string `json:"check"`
	Result Result `json:"result"`
	Text   string `json:"text"`
	api.Source
	Fix string `json:"fix,omitempty"`
}

// Report is all the findings.
type Report struct {
	Version  int       `json:"version"`
	Findings []Finding `json:"findings"`
}

// Err names the checks that failed, if any did.
func (r Report) Err() error {
	var failed []string
	for _, f := range r.Findings {
		if f.Result == Fail && !slices.Contains(failed, f.Check) {
			failed = append(failed, f.Check)
		}
	}
	if failed == nil {
		return nil
	}
	return errors.New("these checks failed: " + strings.Join(failed, ", "))
}

// check looks at one thing. If it finds nothing, it passes with its text.
type check struct {
	name, passed string
	run          func() []Finding
}

func run(checks []check) Report {
	report := Report{Version: api.ReportVersion}
	for _, c := range checks {
		findings := c.run()
		if findings == nil {
			findings = []Finding{{Result: Pass, Text: c.passed}}
		}
		for _, f := range findings {
			f.Check = c.name
			report.Findings = append(report.Findings, f)
		}
	}
	return report
}

func found(result Result, at api.Source, fix, format string, args ...any) []Finding {
	return []Finding{{Result: result, Source: at, Fix: fix, Text: fmt.Sprintf(format, args...)}}
}

func unknown(err error) []Finding {
	if errors.Is(err, fs.ErrPermission) {
		return found(Unknown, api.Source{}, "run this as root: sudo sessiond doctor", "%v", err)
	}
	return found(Unknown, api.Source{}, "", "%v", err)
}

// match is a line, and its pattern's groups.
type match struct {
	api.Source
	groups []string
}

// grep returns the lines that match, without their comments, of the files that the globs name.
func grep(root fs.FS, pattern *regexp.Regexp, globs ...string) (matches []match, err error) {
	for _, glob := range globs {
		files, _ := fs.Glob(root, strings.TrimPrefix(glob, "/")) // a bad pattern names no file
		for _, file := range files {
			text, readErr := fs.ReadFile(root, file)
			if errors.Is(readErr, fs.ErrPermission) {
				err = readErr
			}
			for i, line := range strings.Split(string(text), "\n") {
				line, _, _ = strings.Cut(line, "#")
				if groups := pattern.FindStringSubmatch(strings.TrimSpace(line)); groups != nil {
					matches = append(matches, match{api.Source{File: "/" + file, Line: i + 1}, groups})
				}
			}
		}
	}
	return matches, err
}

// Version is a program's, as its numbers. It is nil where it is not known.
type Version []int

var versionPattern = regexp.MustCompile(`\d+(?:\.\d+)*`)

// ParseVersion finds the first version in a text such as "slurm-wlm 22.05.8".
func ParseVersion(text string) (v Version) {
	for part := range strings.FieldsFuncSeq(versionPattern.FindString(text), func(r rune) bool { return r == '.' }) {
		var number int
		_, _ = fmt.Sscanf(part, "%d", &number) // too large is 0
		v = append(v, number)
	}
	return v
}

func (v Version) before(other ...int) bool { return slices.Compare(v, other) < 0 }
