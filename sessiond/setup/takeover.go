package setup

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// takeover is what pam_slurm_adopt's line, and those around it, mean.
type takeover struct {
	line        pamconf.Line
	replacement string
	admins      api.Accounts // who get past it
	choices     map[string]string
	turnedOff   []string // keys to set to false
}

// puzzleError is a line whose meaning cannot be carried over.
type puzzleError struct {
	api.Source
	why string
}

func (e puzzleError) Error() string { return fmt.Sprintf("%s: %s", e.Source, e.why) }

// readTakeover returns nil if sshd does not use pam_slurm_adopt.
func readTakeover(root fs.FS) (*takeover, error) {
	stack, err := pamconf.Read(root, "sshd", pamconf.Account)
	at := stack.Index(pamconf.SlurmAdopt)
	if err != nil || at < 0 {
		return nil, err
	}
	t := &takeover{line: stack[at], replacement: "account required pam_permit.so"}
	if t.line.File != stackFile("sshd") || t.line.Sub != nil || stack[:at].Index(pamconf.SlurmAdopt) >= 0 {
		return nil, puzzleError{t.line.Source, "pam_slurm_adopt is not on one line of sshd's own file"}
	}
	var waysPast pamconf.Stack
	for _, i := range stack.Skipping(at) {
		waysPast = append(waysPast, stack[i])
	}
	// refusedAnyway is whether a user whom it passes over is refused all the same.
	binding, refusedAnyway := true, false
	switch after := stack[at+1:]; t.line.Control {
	case "required", "requisite":
	case "optional":
		binding, t.replacement = false, "account optional pam_permit.so"
	case "sufficient": // the lines after it are for root and the admins, and still are for root
		binding, refusedAnyway, t.replacement = len(after) > 0, len(after) > 0, "account sufficient pam_succeed_if.so quiet uid ne 0"
		for i, line := range after {
			if line.Control != "sufficient" && i < len(after)-1 || line.Control == "sufficient" && i == len(after)-1 {
				return nil, puzzleError{line.Source, "it is not clear whom the lines after pam_slurm_adopt let in"}
			}
		}
		waysPast = append(waysPast, after...)
	default:
		return nil, puzzleError{t.line.Source, fmt.Sprintf("pam_slurm_adopt has the control %q", t.line.Control)}
	}
	for _, line := range waysPast {
		admins, err := passes(root, line)
		if err != nil {
			return nil, err
		}
		t.admins = api.Accounts{Users: append(t.admins.Users, admins.Users...), Groups: append(t.admins.Groups, admins.Groups...)}
	}
	t.readOptions(binding, refusedAnyway)
	return t, nil
}

// readOptions reads as pam_slurm_adopt does: by prefix, and with its default for anything else.
func (t *takeover) readOptions(binding, refusedAnyway bool) {
	is := func(name, value string) bool { return strings.HasPrefix(strings.ToLower(t.line.Option(name)), value) }
	action := func(denies bool) string {
		if denies && binding {
			return string(policy.Deny)
		}
		return string(policy.Confine)
	}
	t.choices = map[string]string{
		"login.without_job":    action(refusedAnyway || !is("action_no_jobs", "ignore")),
		"slurm.adopt_failure":  action(is("action_adopt_failure", "deny")),
		"slurm.lookup_failure": action(is("action_generic_failure", "deny") || refusedAnyway && !is("action_generic_failure", "allow")),
		"slurm.several_jobs":   string(policy.Newest),
		"slurm.node_name":      t.line.Option("nodename"),
	}
	if is("action_unknown", "allow") || is("action_unknown", "deny") {
		t.choices["slurm.several_jobs"] = action(is("action_unknown", "deny"))
	}
	if level := strings.ToLower(t.line.Option("log_level")); slices.Contains([]string{"quiet", "fatal", "error", "0", "1", "2"}, level) {
		t.choices["log_level"] = string(policy.LogWarning)
	} else if cmp.Or(level, "info") != "info" && level != "3" {
		t.choices["log_level"] = string(policy.LogDebug)
	}
	if is("disable_x11", "1") {
		t.turnedOff = append(t.turnedOff, "slurm.x11")
	}
	if is("join_container", "false") {
		t.turnedOff = append(t.turnedOff, "slurm.join_container")
	}
}
