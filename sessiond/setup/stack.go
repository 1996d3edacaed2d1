package setup

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/etc"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
)

// replacedMark keeps a line's old text on the line that took its place. A line that was only commented
// out would shift the jumps around it.
const replacedMark = " # gpu-sessiond replaced: "

const copiedMark = "# gpu-sessiond copied this from "

var (
	moduleLine = regexp.MustCompile(`(?m)^[ \t]*-?session[ \t][^#\n]*pam_sessiond\.so[^#\n]*`)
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

// withLineReplaced leaves the line's continuations as comments, so that no line changes its number.
func withLineReplaced(stack string, line pamconf.Line, with string) string {
	lines := strings.Split(stack, "\n")
	for i := line.Line - 1; i < min(line.Last, len(lines)); i++ {
		lines[i], with = with+replacedMark+lines[i], ""
	}
	return strings.Join(lines, "\n")
}

// withOption gives the module an option, unless it has it.
func withOption(stack, option string) string {
	return moduleLine.ReplaceAllStringFunc(stack, func(line string) string {
		if slices.Contains(strings.Fields(line), option) {
			return line
		}
		return strings.Replace(line, pamconf.Module, pamconf.Module+" "+option, 1)
	})
}

// asCopy is the text of a file that takes the place of the distribution's. The digest tells later whether the admin
// has changed the copy, even if the distribution's file has changed too.
func asCopy(stack, original, from string) string {
	return fmt.Sprintf("%s%s, sha256 %x\n%s", copiedMark, from, sha256.Sum256([]byte(original)), stack)
}

// withoutCopyMark undoes asCopy, and reports whether the rest is what was copied.
func withoutCopyMark(stack string) (rest string, unchanged bool) {
	if !strings.HasPrefix(stack, copiedMark) {
		return stack, false
	}
	mark, rest, _ := strings.Cut(stack, "\n")
	return rest, strings.HasSuffix(mark, fmt.Sprintf(" %x", sha256.Sum256([]byte(rest))))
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
