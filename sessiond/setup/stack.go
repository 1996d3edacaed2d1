package setup

import (
	"regexp"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/etc"
)

// replacedMark keeps a line's old text on the line that took its place. A line that was only commented
// out would shift the jumps around it.
const replacedMark = " # gpu-sessiond replaced: "

var (
	// ourLines also matches them as an admin may have left them: with options, or with comments in between.
	ourLines = regexp.MustCompile(`(?m)(?:\n?^# gpu-sessiond:.*\n)?` +
		`(?:^[ \t]*session\s+\[success=1 default=ignore\]\s+pam_succeed_if\.so\s.*\n((?:[ \t]*(?:#.*)?\n)*))?` +
		`^[ \t]*-?session[ \t][^#\n]*pam_sessiond\.so.*\n?`)
	replacedLine = regexp.MustCompile(`(?m)^[^#\n]*` + replacedMark)
)

// withModule puts our lines last, which is after pam_systemd.
func withModule(stack string) string {
	if ourLines.MatchString(stack) {
		return stack
	}
	return stack + "\n" + etc.PAMLines
}

// withLineReplaced counts lines from 1.
func withLineReplaced(stack string, number int, with string) string {
	lines := strings.Split(stack, "\n")
	lines[number-1] = with + replacedMark + lines[number-1]
	return strings.Join(lines, "\n")
}

// withoutModule undoes withModule and withLineReplaced, and keeps what the admin has changed since.
func withoutModule(stack string) string {
	for stack = replacedLine.ReplaceAllString(stack, ""); ; {
		found := ourLines.FindStringSubmatchIndex(stack)
		if found == nil {
			return stack
		}
		before, after := stack[:found[0]], stack[found[1]:]
		if found[2] >= 0 {
			after = stack[found[2]:found[3]] + after // the admin's comments
		}
		if before != "" && after != "" && !strings.HasSuffix(before, "\n") {
			before += "\n"
		}
		stack = before + after
	}
}
