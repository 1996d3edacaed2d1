package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// slurmd is a running node daemon. The zero value is none.
type slurmd struct {
	options
	pid     int
	ticks   uint64 // of its start, which tell it from a later process with its number
	program string // only root can read it
}

// options is how a slurmd was started.
type options struct {
	confPath    string // -f, SLURM_CONF or the configless cache
	nodeName    string // -N
	dynamic     bool   // -Z
	dynamicConf string // --conf
	future      bool   // -F
	feature     string // of -F
	prints      bool   // -C, -G, -V or -h: it prints something and ends
}

// configlessPath leads to the copy that slurmd has fetched from its controller.
const configlessPath = "/run/slurm/conf/slurm.conf"

// parseOptions reads slurmd's arguments as getopt_long does, and its environment.
func parseOptions(args, env []string) (o options) {
	value := func(attached string, has bool) string {
		if !has && len(args) > 0 {
			attached, args = args[0], args[1:]
		}
		return attached
	}
	configless := variable(env, "SLURMD_RECONF_CONF_CACHE") != ""
	for len(args) > 0 {
		arg := value("", false)
		if long, isLong := strings.CutPrefix(arg, "--"); isLong {
			switch name, attached, has := strings.Cut(long, "="); {
			case name == "conf":
				o.dynamicConf = value(attached, has)
			case strings.HasPrefix(name, "conf-"): // a long option may be cut short
				value(attached, has)
				configless = true
			case name == "version":
				o.prints = true
			case name != "systemd":
				value(attached, has)
			}
			continue
		}
		for letters, isShort := strings.CutPrefix(arg, "-"); isShort && letters != ""; {
			letter, rest := letters[0], letters[1:]
			switch letters = ""; letter {
			case 'f':
				o.confPath = value(rest, rest != "")
			case 'N':
				o.nodeName = value(rest, rest != "")
			case 'd', 'L', 'n':
				value(rest, rest != "")
			case 'F':
				o.future, o.feature = true, rest
			default:
				o.dynamic = o.dynamic || letter == 'Z'
				o.prints = o.prints || strings.IndexByte("CGVh", letter) >= 0
				letters = rest
			}
		}
	}
	if o.confPath = cmp.Or(o.confPath, variable(env, "SLURM_CONF")); configless {
		o.confPath = configlessPath
	}
	return o
}

func variable(env []string, name string) string {
	for _, assignment := range env {
		if value, is := strings.CutPrefix(assignment, name+"="); is {
			return value
		}
	}
	return ""
}

// processes are the Slurm daemons that run on this machine.
type processes struct {
	slurmds []slurmd          // oldest first
	stepds  map[int]api.JobID // by pid
}

// Debian's programs are slurmd-wlm and slurmstepd-wlm.
var daemonName = regexp.MustCompile(`^slurm(step)?d(-|$)`)

// isSlurms reports whether a process that is named like one of Slurm's daemons is one, and this machine's.
// Root runs scontrol with the configuration that it names, so no user may be able to pass for it.
func isSlurms(proc procfs.Proc) bool {
	status, err := proc.NewStatus()
	if err != nil || status.UIDs[0] != 0 || len(status.NSpids) > 1 { // the last is in a container
		return false
	}
	// sudo runs as root, under the name of any link to it and with its caller's variables.
	program, err := os.Stat(fmt.Sprintf("/proc/%d/exe", proc.PID))
	if errors.Is(err, fs.ErrPermission) {
		return os.Geteuid() != 0
	}
	return err == nil && program.Mode()&fs.ModeSetuid == 0 && daemonName.MatchString(process.Program(proc.PID))
}

// findProcesses reads all of /proc.
func findProcesses() processes {
	found := processes{stepds: map[int]api.JobID{}}
	all, _ := procfs.AllProcs() // then none is found, and no job is joined
	for _, proc := range all {
		name, _ := proc.Comm()
		if !daemonName.MatchString(name) || !isSlurms(proc) {
			continue
		}
		if strings.HasPrefix(name, "slurmstepd") {
			if id := jobInTitle(proc.PID); id != 0 { // one that serves no job keeps Slurm's scope alive
				found.stepds[proc.PID] = id
			}
		} else if d, ok := readSlurmd(proc); ok {
			found.slurmds = append(found.slurmds, d)
		}
	}
	slices.SortStableFunc(found.slurmds, func(a, b slurmd) int { return cmp.Compare(a.ticks, b.ticks) })
	return found
}

func readSlurmd(proc procfs.Proc) (slurmd, bool) {
	stat, err := proc.Stat()
	args, _ := proc.CmdLine()
	if err != nil || len(args) == 0 { // it has ended
		return slurmd{}, false
	}
	env, envErr := proc.Environ()
	d := slurmd{options: parseOptions(args[1:], env), pid: proc.PID, ticks: stat.Starttime}
	if envErr != nil { // for all but root
		d.confPath = cmp.Or(d.confPath, readUnit(os.DirFS("/")).confPath)
	}
	if dir, err := proc.Cwd(); err == nil && d.confPath != "" && !filepath.IsAbs(d.confPath) {
		d.confPath = filepath.Join(dir, d.confPath)
	}
	program, _ := proc.Executable()
	d.program = strings.TrimSuffix(program, " (deleted)")
	return d, !d.prints
}

// choose returns the slurmd of this machine's own node, and the names of the other nodes that are served here.
// Where several run and none is the machine's own, the jobs of all count.
func (p processes) choose(nodeName, host string) (own slurmd, others []string) {
	for _, name := range []string{nodeName, "", host} {
		i := slices.IndexFunc(p.slurmds, func(d slurmd) bool { return d.nodeName == name })
		if i < 0 {
			continue
		}
		for _, d := range p.slurmds {
			if d.nodeName != name {
				others = append(others, d.nodeName)
			}
		}
		return p.slurmds[i], others
	}
	if len(p.slurmds) > 0 {
		own = p.slurmds[0]
	}
	return own, nil
}

func (d slurmd) alive() bool {
	stat, err := process.Stat(d.pid)
	return err == nil && stat.Starttime == d.ticks && stat.State != "Z"
}

func (d slurmd) identity() string { return fmt.Sprintf("%d@%d", d.pid, d.ticks) }

// loaded is the last moment at which a file could change and still be what this slurmd read.
func (d slurmd) loaded(confPath string) time.Time {
	const tick = 10 * time.Millisecond // USER_HZ
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // it fails only for a clock that does not exist
	started := time.Now().Add(time.Duration(d.ticks+1)*tick - time.Duration(uptime.Nano()))
	// A configless slurmd writes its files after its start, and then makes this link.
	link, err := os.Lstat(filepath.Dir(configlessPath))
	if err == nil && confPath == configlessPath && link.ModTime().After(started) {
		return link.ModTime()
	}
	return started
}

// spoolDirs asks the kernel where the stepds listen, but for those whose jobs are among found.
func (p processes) spoolDirs(found Jobs) []string {
	inodes := map[string]bool{}
	for pid, id := range p.stepds {
		if slices.ContainsFunc(found, func(job Job) bool { return job.ID == id }) {
			continue
		}
		proc, _ := procfs.NewProc(pid) // one that has ended has no descriptors
		targets, _ := proc.FileDescriptorTargets()
		for _, target := range targets {
			if inode, is := strings.CutPrefix(target, "socket:["); is {
				inodes[strings.TrimSuffix(inode, "]")] = true
			}
		}
	}
	if len(inodes) == 0 {
		return nil
	}
	table, _ := os.ReadFile("/proc/net/unix") // without it, those jobs are not found
	return listeningDirs(string(table), inodes)
}

var listeningSocket = regexp.MustCompile(`(?m)^\w+: \w+ \w+ 00010000 \w+ \w+ +(\d+) (/.*)$`)

// listeningDirs reads /proc/net/unix. A user can forge a line there, by a socket with a line break in its name,
// but cannot remove the true one; so an inode that is listed twice is left out.
func listeningDirs(table string, inodes map[string]bool) (dirs []string) {
	paths := map[string][]string{}
	for _, line := range listeningSocket.FindAllStringSubmatch(table, -1) {
		if inodes[line[1]] {
			paths[line[1]] = append(paths[line[1]], line[2])
		}
	}
	for _, listed := range paths {
		if len(listed) == 1 && stepSocket.MatchString(filepath.Base(listed[0])) {
			dirs = append(dirs, filepath.Dir(listed[0]))
		}
	}
	return dirs
}
