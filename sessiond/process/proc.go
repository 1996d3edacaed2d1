package process

import (
	"fmt"
	"os"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// Stat reads a process's /proc/PID/stat.
func Stat(pid int) (procfs.ProcStat, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return proc.Stat()
}

// NameOf is the name that a process has given itself.
func NameOf(stat procfs.ProcStat) api.Text { return api.Text(strings.ToValidUTF8(stat.Comm, "?")) }

// UIDs returns a process's real and effective user.
func UIDs(pid int) (realUID, effectiveUID api.UID, err error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0, err
	}
	status, err := proc.NewStatus()
	return api.UID(status.UIDs[0]), api.UID(status.UIDs[1]), err
}

// Ancestors returns a process's parent, its parent, and so on, without the first process of all.
func Ancestors(pid int) (pids []int) {
	const deepest = 256 // numbers that are used again could make a loop
	for len(pids) < deepest {
		stat, err := Stat(pid)
		if err != nil || stat.PPID <= 1 {
			break
		}
		pid = stat.PPID
		pids = append(pids, pid)
	}
	return pids
}

// Program returns the name of the file that a process runs. Unlike its own name for itself, that is the kernel's word.
func Program(pid int) string {
	path, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // a process that has ended runs none
	return strings.TrimSuffix(path[strings.LastIndex(path, "/")+1:], " (deleted)")
}
