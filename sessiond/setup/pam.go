package setup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/etc"
)

const (
	pamDir     = "/etc/pam.d"
	moduleName = "pam_sessiond.so"
)

// pamServices start users' processes. su, sudo and common-session must never be among them:
// those run in sessions that are placed already, and some are setuid.
var pamServices = []string{"sshd", "login", "cron", "crond", "atd"}

var (
	// ourLines also matches them as an admin may have left them: with options, or with comments in between.
	ourLines = regexp.MustCompile(`(?m)(?:\n?^# gpu-sessiond:.*\n)?` +
		`(?:^[ \t]*session\s+\[success=1 default=ignore\]\s+pam_succeed_if\.so\s.*\n((?:[ \t]*(?:#.*)?\n)*))?` +
		`^[ \t]*-?session[ \t][^#\n]*pam_sessiond\.so.*\n?`)
	slurmAdoptLine = regexp.MustCompile(`(?m)^[^#\n]*pam_slurm_adopt\.so`)
)

// withModule puts our lines last, which is after pam_systemd.
func withModule(stack string) string {
	if ourLines.MatchString(stack) {
		return stack
	}
	return stack + "\n" + etc.PAMLines
}

func withoutModule(stack string) string {
	for {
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

// editStacks passes each service's stack through edit, and returns the files that changed.
func editStacks(edit func(string) string) (changed []string, err error) {
	for _, service := range pamServices {
		path := filepath.Join(pamDir, service)
		stack, readErr := os.ReadFile(path)
		if errors.Is(readErr, fs.ErrNotExist) {
			continue
		}
		if readErr != nil {
			err = errors.Join(err, readErr)
		} else if edited := edit(string(stack)); edited != string(stack) {
			if writeErr := replaceFile(path, edited); writeErr != nil {
				err = errors.Join(err, writeErr)
			} else {
				changed = append(changed, path)
			}
		}
	}
	return changed, err
}

func moduleIsInstalled() bool {
	for _, dir := range []string{"/lib*", "/lib/*", "/usr/lib*", "/usr/lib/*"} {
		if found, _ := filepath.Glob(filepath.Join(dir, "security", moduleName)); len(found) > 0 {
			return true
		}
	}
	return false
}
