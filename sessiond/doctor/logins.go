package doctor

import (
	"errors"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
)

const sshdConfig = "/etc/ssh/sshd_config"

var sshdLine = regexp.MustCompile(`^(?i)(usepam|include)[\s=]+(.*)`)

func checkUsePAM(root fs.FS) []Finding {
	const fix = `set "UsePAM yes" there, above any other such line, and reload sshd`
	if _, err := fs.Stat(root, sshdConfig[1:]); err != nil {
		return unknown(err)
	}
	budget := 256
	switch first, err := firstUsePAM(root, sshdConfig, &budget); {
	case err != nil:
		return unknown(err)
	case first == nil:
		return found(Fail, api.Source{File: sshdConfig}, fix, "UsePAM is not set, so SSH logins skip the gate")
	case !strings.EqualFold(strings.Trim(first.groups[2], `"`), "yes"):
		return found(Fail, first.Source, fix, "UsePAM is off, so SSH logins skip the gate")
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
		findings = found(Fail, api.Source{}, "install the package again", "%s is not in PAM's directory", pamconf.Module)
	}
	for _, service := range pamconf.Services {
		stack, err := pamconf.Read(root, service, pamconf.Session)
		switch {
		case errors.Is(err, fs.ErrNotExist) && service != "sshd":
		case err != nil:
			findings = append(findings, found(Fail, api.Source{}, "mend it", "%v", err)...)
		default:
			findings = append(findings, checkStack(service, stack)...)
		}
	}
	for _, service := range []string{"su", "su-l", "sudo", "sudo-i", "systemd-user"} {
		if stack, _ := pamconf.Read(root, service, pamconf.Session); stack.Index(pamconf.Module) >= 0 { // most are optional
			findings = append(findings, found(Fail, stack[stack.Index(pamconf.Module)].Source, "remove it there, and run: sudo sessiond enable",
				"%s runs the module, which is only for services that start logins", service)...)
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
			"%s still decides who gets in", strings.TrimSuffix(lines[check].Module, ".so"))
	case asks && standIn < 0:
		return found(Fail, ours.Source,
			`put pam_slurm_adopt's line back and run "sudo sessiond enable", or remove `+api.AskAccount,
			"the line that took pam_slurm_adopt's place is gone, so everyone gets in without a job")
	case !asks && standIn >= 0 && ours.Module != "":
		return found(Warn, ours.Source, "add "+api.AskAccount+" to that line",
			"the account stack is not asked who gets in without a job, so only exempt users do")
	}
	return nil
}

func checkStack(service string, stack pamconf.Stack) (findings []Finding) {
	at := stack.Index(pamconf.Module)
	if at < 0 {
		return found(Fail, api.Source{File: pamconf.Dir + "/" + service}, "sudo sessiond enable", "%s does not run the module", service)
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
		add(Fail, ours, `put "session [success=1 default=ignore] pam_succeed_if.so quiet uid eq 0" right above it`, "root would be locked out if the module's file were lost")
	}
	if ours.Control != "required" && ours.Control != "requisite" {
		add(Fail, ours, `make it "required"`, "a login that the module refuses is let in")
	}
	for _, i := range stack.Skipping(first) {
		add(Fail, stack[i], `make it "optional" or "required", or shorten its jump`, "this line lets a login skip the module")
	}
	switch logind := stack.Index(pamconf.Systemd); {
	case logind > at:
		add(Fail, stack[logind], "move the module's two lines to the end of the file", "pam_systemd comes after the module, and takes logins out of their jobs")
	case logind < 0 && service == "sshd":
		add(Warn, ours, `put "session optional pam_systemd.so" back above it`, "without pam_systemd, logins are not in loginctl, and are refused while the daemon is down")
	}
	return findings
}

// neededKiB is as pam/entry.c has it.
const neededKiB = 2_000_000

var addressLimit = regexp.MustCompile(`^(\S+)\s+(?:soft|hard|-)\s+(?i:as)\s+(\d+)`)

func checkLimits(root fs.FS) (findings []Finding) {
	matches, err := grep(root, addressLimit, "/etc/security/limits.conf", "/etc/security/limits.d/*.conf")
	if err != nil {
		return unknown(err)
	}
	for _, m := range matches {
		if kib, err := strconv.Atoi(m.groups[2]); err == nil && kib < neededKiB && !slices.Contains([]string{"root", "0:0", ":0"}, m.groups[1]) {
			findings = append(findings, found(Fail, m.Source, "raise it to 2000000 or more", "%s has %d KiB of address space, so the module refuses their logins", m.groups[1], kib)...)
		}
	}
	return findings
}
