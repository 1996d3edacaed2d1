package pamconf

import (
	"io/fs"
	"slices"
	"strings"
)

// The modules that gpu-sessiond has to do with.
const (
	Module     = "pam_sessiond.so"
	SlurmAdopt = "pam_slurm_adopt.so"
	Systemd    = "pam_systemd.so"
)

// Services start users' processes. su, sudo and common-session must never be among them:
// those run in sessions that are placed already, and some are setuid.
var Services = []string{"sshd", "login", "cron", "crond", "atd"}

// SkipsForRoot reports whether the line is the jump that lets root past the next one.
func (l Line) SkipsForRoot() bool {
	test := strings.Join(slices.DeleteFunc(slices.Clone(l.Args), func(arg string) bool { return strings.HasPrefix(arg, "quiet") }), " ")
	return l.Module == "pam_succeed_if.so" && strings.Join(strings.Fields(l.Control), " ") == "success=1 default=ignore" &&
		slices.Contains([]string{"uid eq 0", "uid = 0", "user = root"}, test)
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
