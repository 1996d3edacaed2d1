package why

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/container"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

// Process is what /proc says of one.
type Process struct {
	PID     int
	Name    api.Text
	UID     api.UID
	Started time.Time
	Place   process.Place
}

// Subject is the process that is asked about.
type Subject struct {
	Process
	Ancestors []Process         // from its parent up
	Env       map[string]string // of the variables that matter here
	Job       api.JobID         // that it is in, or descends from
}

// Owner is the user whose rule the process is under, which after sudo or su is not its own.
func (s Subject) Owner() api.UID {
	if origin, owned := container.At(s.Place); owned {
		return origin.UID
	}
	if uid, inSlice := s.Place.User(); inSlice {
		return uid
	}
	return s.UID
}

// Observe reads a process, or returns process.ErrEnded.
func Observe(pid int) (*Subject, error) {
	self, err := observe(pid)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, process.ErrEnded
	}
	if err != nil {
		return nil, err
	}
	s := &Subject{Process: self, Env: environment(pid)}
	s.Job, _ = slurm.JobOf(pid, s.Place)
	if origin, owned := container.At(s.Place); owned { // the uids in it need not be this machine's
		s.UID = origin.UID
	}
	for _, ancestor := range process.Ancestors(pid) {
		if p, err := observe(ancestor); err == nil {
			s.Ancestors = append(s.Ancestors, p)
		}
	}
	return s, nil
}

func observe(pid int) (Process, error) {
	stat, err := process.Stat(pid)
	if err != nil {
		return Process{}, err
	}
	if stat.State == "Z" && stat.NumThreads == 1 {
		return Process{}, fs.ErrNotExist
	}
	started, startErr := startTime(stat)
	uid, _, uidErr := process.UIDs(pid)
	place, placeErr := process.PlaceOf(pid)
	return Process{pid, process.NameOf(stat), uid, started, place}, errors.Join(startErr, uidErr, placeErr)
}

// startTime counts back from now, since the kernel gives the time of the boot only to the second.
func startTime(stat procfs.ProcStat) (time.Time, error) {
	const tick = 10 * time.Millisecond // USER_HZ is 100 wherever NVIDIA's driver runs
	var uptime unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)
	return time.Now().Add(time.Duration(stat.Starttime)*tick - time.Duration(uptime.Nano())), err
}

// environments keeps processes that hang from costing a thread each time that someone asks about them.
var environments = slow.NewPool(16)

// environment is the one that the process started with. Reading it can hang with the process, and is then given up.
func environment(pid int) map[string]string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	variables, _ := slow.Do(ctx, environments, strconv.Itoa(pid), func() ([]string, error) {
		proc, _ := procfs.NewProc(pid) // one that has ended has none
		return proc.Environ()
	})
	env, wanted := map[string]string{}, append(gpu.VisibilityVariables(), jobVariable)
	for _, variable := range variables {
		if name, value, _ := strings.Cut(variable, "="); slices.Contains(wanted, name) {
			env[name] = value
		}
	}
	return env
}
