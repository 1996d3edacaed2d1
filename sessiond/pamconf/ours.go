package pamconf

import (
	"cmp"
	"io/fs"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// The modules that gpu-sessiond has to do with.
const (
	Module     = "pam_sessiond.so"
	SlurmAdopt = "pam_slurm_adopt.so"
	Slurm      = "pam_slurm.so" // the older module, which only checks for a job
	Systemd    = "pam_systemd.so"
)

// Services start users' processes. su, sudo and common-session must never be among them:
// those run in sessions that are placed already, and some are setuid.
var Services = []string{"sshd", "login", "cron", "crond", "atd"}

// SkipsForRoot reports whether the line is the jump that lets root past the next one.
func (l Line) SkipsForRoot() bool {
	isQuiet := func(arg string) bool { return strings.HasPrefix(arg, "quiet") }
	test := strings.Join(slices.DeleteFunc(slices.Clone(l.Args), isQuiet), " ")
	return l.Module == "pam_succeed_if.so" &&
		strings.Join(strings.Fields(l.Control), " ") == "success=1 default=ignore" &&
		slices.Contains([]string{"uid eq 0", "uid = 0", "user = root"}, test)
}

// ChecksForJob reports whether the line has one of Slurm's modules look for a job at the logins of a service.
func (l Line) ChecksForJob(service string) bool {
	serves := cmp.Or(l.Option("service"), "sshd")
	return l.Module == Slurm || l.Module == SlurmAdopt && (serves == service || serves == "*")
}

// StandsInForJobCheck reports whether the line fails only when the module asks who gets in without a job.
func (l Line) StandsInForJobCheck() bool {
	return l.Module == "pam_succeed_if.so" && slices.Contains(l.Args, api.NoJobCaller)
}

// InstalledModule returns the path of Module in PAM's directory, or "".
func InstalledModule(root fs.FS) string {
	for _, dir := range []string{"usr/lib*", "usr/lib/*", "lib*", "lib/*"} {
		if found, _ := fs.Glob(root, dir+"/security/"+Module); found != nil { // fails only for a bad pattern
			return "/" + found[0]
		}
	}
	return ""
}
