package doctor

import (
	"errors"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
)

const sshdConfig = "/etc/ssh/sshd_config"

var sshdLine = regexp.MustCompile(`^(?i)(usepam|include)[\s=]+(.*)`)

func checkUsePAM(root fs.FS) []Finding {
	const fix = `set "UsePAM yes" in that file, above any other UsePAM line, and reload sshd`
	if _, err := fs.Stat(root, sshdConfig[1:]); err != nil {
		return unknown(err)
	}
	budget := 256
	switch first, err := firstUsePAM(root, sshdConfig, &budget); {
	case err != nil:
		return unknown(err)
	case first == nil:
		return found(Fail, api.Source{File: sshdConfig}, fix,
			"UsePAM is not set, so SSH logins skip the PAM module")
	case !strings.EqualFold(strings.Trim(first.groups[2], `"`), "yes"):
		return found(Fail, first.Source, fix, "UsePAM is off, so SSH logins skip the PAM module")
	}
	return nil
}

// firstUsePAM follows Include lines, while the budget lasts. For sshd the first value wins.
func firstUsePAM(root fs.FS, glob string, budget *int) (*match, error) {
	if *budget--; *budget < 0 {
		return nil, errors.New(sshdConfig + " includes itself, or too many files")
	}
	matches, err := grep(root, sshdLine, glob)
	if err != nil {
		return nil, err
	}
	for _, m := range matches {
		if strings.EqualFold(m.groups[1], "usepam") {
			return &m, nil
		}
		for included := range strings.FieldsSeq(strings.ReplaceAll(m.groups[2], `"`, "")) {
			if !path.IsAbs(included) {
				included = path.Join(path.Dir(sshdConfig), included)
			}
			if first, err := firstUsePAM(root, included, budget); first != nil || err != nil {
				return first, err
			}
		}
	}
	return nil, nil
}

func checkStacks(root fs.FS, enforced bool) (findings []Finding) {
	if pamconf.InstalledModule(root) == "" {
		findings = found(Fail, api.Source{}, "install the package again",
			"%s is not in PAM's module directory", pamconf.Module)
	}
	for _, service := range pamconf.Services {
		stack, err := pamconf.Read(root, service, pamconf.Session)
		switch {
		case errors.Is(err, fs.ErrNotExist) && service != "sshd":
		case err != nil:
			findings = append(findings, found(Fail, api.Source{}, "correct that PAM file", "%v", err)...)
		default:
			findings = append(findings, checkStack(service, stack)...)
		}
	}
	for _, service := range []string{"su", "su-l", "sudo", "sudo-i", "systemd-user"} {
		stack, _ := pamconf.Read(root, service, pamconf.Session) // most are optional
		if at := stack.Index(pamconf.Module); at >= 0 {
			findings = append(findings, found(Fail, stack[at].Source, "remove that line, and run: sudo sessiond enable",
				"%s runs %s, which is only for services that start logins", service, pamconf.Module)...)
			break
		}
	}
	if enforced {
		findings = append(findings, checkJobCheck(root)...)
	}
	return findings
}

// checkJobCheck looks for what a tool that writes PAM's files anew leaves of the move from pam_slurm_adopt.
func checkJobCheck(root fs.FS) []Finding {
	account, _ := pamconf.Read(root, "sshd", pamconf.Account) // its errors are the session's too
	session, _ := pamconf.Read(root, "sshd", pamconf.Session)
	lines, ours := account.Lines(), pamconf.Line{}
	if at := pamconf.Stack(session.Lines()).Index(pamconf.Module); at >= 0 {
		ours = session.Lines()[at]
	}
	check := slices.IndexFunc(lines, func(line pamconf.Line) bool { return line.ChecksForJob("sshd") })
	standIn := slices.IndexFunc(lines, pamconf.Line.StandsInForJobCheck)
	switch asks := slices.Contains(ours.Args, api.AskAccount); {
	case check >= 0:
		return found(Warn, lines[check].Source, "sudo sessiond enable",
			"%s still decides who can log in", strings.TrimSuffix(lines[check].Module, ".so"))
	case asks && standIn < 0:
		return found(Fail, ours.Source,
			`put pam_slurm_adopt's line back and run "sudo sessiond enable", or remove `+api.AskAccount,
			"the line that replaced pam_slurm_adopt is gone, so everyone can log in without a job")
	case !asks && standIn >= 0 && ours.Module != "":
		return found(Warn, ours.Source, "add "+api.AskAccount+" to that line",
			"your account rules for users without a job are ignored, so only exempt users can log in without a job")
	}
	return nil
}

func checkStack(service string, stack pamconf.Stack) (findings []Finding) {
	at := stack.Index(pamconf.Module)
	if at < 0 {
		return found(Fail, api.Source{File: pamconf.Dir + "/" + service}, "sudo sessiond enable",
			"%s does not run %s", service, pamconf.Module)
	}
	if stack[at].Sub != nil {
		return checkStack(service, stack[at].Sub)
	}
	ours, first := stack[at], at
	add := func(result Result, line pamconf.Line, fix, text string) {
		findings = append(findings, found(result, line.Source, fix, "%s: %s", service, text)...)
	}
	if at > 0 && stack[at-1].SkipsForRoot() {
		first--
	} else {
		add(Fail, ours,
			`put "session [success=1 default=ignore] pam_succeed_if.so quiet uid eq 0" right above that line`,
			"root could not log in if "+pamconf.Module+" were missing")
	}
	if ours.Control != "required" && ours.Control != "requisite" {
		add(Fail, ours, `make that line "required"`, "a login is let in even if "+pamconf.Module+" refuses it")
	}
	for _, i := range stack.Skipping(first) {
		add(Fail, stack[i], `make that line "optional" or "required", or have it jump over fewer lines`,
			"a line lets logins skip "+pamconf.Module)
	}
	switch logind := stack.Index(pamconf.Systemd); {
	case logind > at:
		add(Fail, stack[logind], "move gpu-sessiond's two lines to the end of the file",
			"pam_systemd runs after "+pamconf.Module+", and moves logins out of their jobs")
	case logind < 0 && service == "sshd":
		add(Warn, ours, `put "session optional pam_systemd.so" back above that line`,
			"without pam_systemd, logins do not show in loginctl, and are refused while the daemon is down")
	}
	return findings
}
