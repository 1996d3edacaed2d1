package slurm

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// confPaths are searched as Slurm's own programs do: a local file comes before the configless cache.
// The last two are where that cache stays after a reboot.
var confPaths = []string{
	"/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/usr/local/etc/slurm.conf", configlessPath,
	"/var/spool/slurmd/conf-cache/slurm.conf", "/var/lib/slurm/slurmd/conf-cache/slurm.conf",
}

// Installed reports whether this machine is a Slurm node: a slurmd or a job is running, or a slurmd is installed
// and has been given a configuration. A path that is given must be one.
func Installed(confPath string) bool {
	if confPath != "" || Running() {
		return true
	}
	unit := readUnit(os.DirFS("/"))
	_, pathErr := exec.LookPath("slurmd")
	hasDaemon := pathErr == nil || unit.program != "" || exists("/usr/sbin/slurmd")
	return hasDaemon && (unit.dynamic || unit.future || unit.findConf("") != "")
}

// Running reports whether a slurmd or one of its jobs is running.
func Running() bool {
	running := findProcesses()
	return len(running.slurmds)+len(running.stepds) > 0
}

// findConf returns the slurm.conf that this slurmd reads, or "". Only the default that is built into it takes a guess.
func (d slurmd) findConf(fromPolicy string) string {
	if d.pid != 0 && d.confPath != "" {
		return d.confPath
	}
	if fromPolicy != "" {
		return fromPolicy
	}
	likely := slices.Concat([]string{d.confPath, d.besideProgram("etc/slurm.conf")}, confPaths)
	for _, path := range append(likely, os.Getenv("SLURM_CONF")) {
		if exists(path) {
			return path
		}
	}
	return d.confPath
}

// besideProgram returns a file under the prefix that slurmd was installed to, such as /opt/slurm, or "".
func (d slurmd) besideProgram(name string) string {
	prefix := filepath.Dir(filepath.Dir(d.program))
	if path := filepath.Join(prefix, name); filepath.IsAbs(prefix) && prefix != "/" && exists(path) {
		return path
	}
	return ""
}

// unitFiles are what starts slurmd, the weakest first.
var unitFiles = []string{
	"usr/lib/systemd/system/slurmd[.@]*service", "usr/local/lib/systemd/system/slurmd[.@]*service",
	"etc/systemd/system/slurmd[.@]*service", "etc/systemd/system/slurmd[.@]*service.d/*.conf",
	"run/systemd/system/slurmd[.@]*service.d/*.conf", "etc/default/slurmd", "etc/sysconfig/slurmd",
}

var (
	unitCommand  = regexp.MustCompile(`(?m)^\s*ExecStart\s*=[-@+!\s]*(\S*slurmd)(\s.*)?$`)
	unitVariable = regexp.MustCompile(`(?m)^[^#;\n]*\b(SLURM_CONF|SLURMD_OPTIONS)=["']?([^"'\n]*)`)
)

// readUnit works out how slurmd's service would start it, for when no slurmd runs that could be asked.
func readUnit(root fs.FS) (d slurmd) {
	var args string
	variables := map[string][]string{}
	for _, pattern := range unitFiles {
		files, _ := fs.Glob(root, pattern) // fails only for a bad pattern
		for _, file := range files {
			text, _ := fs.ReadFile(root, file) // one that cannot be read says nothing
			for _, command := range unitCommand.FindAllStringSubmatch(string(text), -1) {
				d.program, args = command[1], command[2]
			}
			for _, assignment := range unitVariable.FindAllStringSubmatch(string(text), -1) {
				variables[assignment[1]] = strings.Fields(assignment[2])
			}
		}
	}
	var env []string
	if words := variables["SLURM_CONF"]; len(words) > 0 {
		env = []string{"SLURM_CONF=" + words[0]}
	}
	words := strings.Fields(strings.ReplaceAll(args, `"`, ""))
	d.options = parseOptions(append(words, variables["SLURMD_OPTIONS"]...), env)
	return d
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
