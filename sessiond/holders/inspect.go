package holders

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/container"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

// Process is a holder, as the kernel describes it.
type Process struct {
	ID        process.ID
	Name      api.Text
	UID       api.UID // the real one, or in a container that has an owner, the owner
	Place     process.Place
	Devices   []api.Device
	InJob     bool
	Job       api.JobID // 0 where it cannot be told
	Exiting   bool
	Display   bool // it has a DRM node open that can drive a screen
	MPSServer bool
	// Computes means that it has nvidia-uvm open and has mapped that or a GPU, as a CUDA context does. A monitor
	// maps neither, and a display server does not use nvidia-uvm. On AMD's GPUs it means that ROCm has given it memory.
	Computes bool
	// ControlOnly means that it has the control node open, and no GPU. That cannot get it a GPU, but it can keep
	// memory on one. Devices are then those that it was last seen with, if any.
	ControlOnly bool
}

// inspector serves one scan.
type inspector struct {
	devices  []api.Device // with the control node
	control  api.Device
	uvm      api.Device
	indirect gpu.Indirect

	mu     sync.Mutex
	mapped map[string]api.Device // what each mapped file is, by its "device inode"; zero for all but character devices
}

func newInspector(devices []api.Device, control, uvm api.Device) *inspector {
	if control != (api.Device{}) {
		devices = append(slices.Clone(devices), control)
	}
	return &inspector{devices: devices, control: control, uvm: uvm, mapped: map[string]api.Device{}}
}

// buffers spare a scan of many processes its garbage.
var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

func (in *inspector) inspect(i *inspection) error {
	buffer := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buffer)
	hasMemory, err := in.inspectThread(i, i.pid, buffer[:])
	if err != nil || hasMemory {
		return err
	}
	// /proc shows nothing of a process whose main thread has ended, while others go on.
	threads, err := os.ReadDir("/proc/" + strconv.Itoa(i.pid) + "/task")
	for _, thread := range threads {
		if tid, _ := strconv.Atoi(thread.Name()); tid != i.pid {
			if hasMemory, err := in.inspectThread(i, tid, buffer[:]); hasMemory {
				return err
			}
		}
	}
	return err
}

func (in *inspector) inspectThread(i *inspection, tid int, buffer []byte) (hasMemory bool, err error) {
	dir := "/proc/" + strconv.Itoa(tid)
	open, err := in.openDevices(dir, buffer)
	if err != nil {
		return false, err
	}
	reached, computes := in.heldIndirectly(i.pid, open)
	open = append(open, reached...)
	// What the descriptors show stands, should the mappings hang.
	if held := in.watched(open); held != nil {
		if err := in.describe(i, tid, held, open); err != nil {
			return false, err
		}
	}
	mapped, hasMemory, err := in.mappedDevices(dir, buffer)
	if reached == nil {
		reached, computes = in.heldIndirectly(i.pid, mapped)
		mapped = append(mapped, reached...)
	}
	switch held := in.watched(slices.Concat(open, mapped)); {
	case err != nil:
	case held == nil:
		i.holder.Store(nil)
	case len(held) > len(in.watched(open)):
		err = in.describe(i, tid, held, open)
	}
	if p := i.holder.Load(); p != nil && err == nil && (computes || in.computes(open, mapped)) {
		computing := *p // the scan may be reading p
		computing.Computes = true
		i.holder.Store(&computing)
	}
	return hasMemory, err
}

// heldIndirectly asks only about a process that has the shared node. The driver can still list the number of one
// that has ended, and that number may be another's by now.
func (in *inspector) heldIndirectly(pid int, devices []api.Device) (nodes []api.Device, computes bool) {
	if in.indirect.Holds == nil || !slices.Contains(devices, in.indirect.Device) {
		return nil, false
	}
	return in.indirect.Holds(pid)
}

func (in *inspector) computes(open, mapped []api.Device) bool {
	return slices.Contains(mapped, in.uvm) || slices.Contains(open, in.uvm) && in.watched(mapped) != nil
}

func (in *inspector) watched(devices []api.Device) (held []api.Device) {
	for _, device := range in.devices {
		if slices.Contains(devices, device) {
			held = append(held, device)
		}
	}
	return held
}

// openDevices returns the GPUs' and DRM's nodes among a process's descriptors.
func (in *inspector) openDevices(dir string, buffer []byte) (open []api.Device, err error) {
	fds, err := unix.Open(dir+"/fd", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fds)
	for {
		size, err := unix.Getdents(fds, buffer)
		if err != nil || size == 0 {
			return open, err
		}
		_, _, names := unix.ParseDirent(buffer[:size], -1, nil)
		for _, fd := range names {
			device, err := deviceAt(fds, fd)
			// A file system may refuse root, as FUSE does. It is the link to it that must be readable.
			if errors.Is(err, unix.EACCES) {
				if _, err := unix.Readlinkat(fds, fd, make([]byte, 1)); errors.Is(err, unix.EACCES) {
					return nil, err
				}
			}
			isShared := (device == in.uvm || device == in.indirect.Device) && device != api.Device{}
			wanted := isShared || device.Major == gpu.DRMMajor || slices.Contains(in.devices, device)
			if wanted && !onlyAPath(dir+"/fdinfo/"+fd) {
				open = append(open, device)
			}
		}
	}
}

// deviceAt follows a link of /proc, and is zero for all but a character device.
// It asks no file server: a file's type never changes, so the cached one will do.
func deviceAt(dirfd int, link string) (api.Device, error) {
	var stat unix.Statx_t
	err := unix.Statx(dirfd, link, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE, &stat)
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return api.Device{}, err
	}
	return api.Device{Major: stat.Rdev_major, Minor: stat.Rdev_minor}, nil
}

// onlyAPath is true of an O_PATH descriptor, which anyone can get past the filter and nobody can use.
func onlyAPath(fdinfo string) bool {
	text, _ := os.ReadFile(fdinfo) // if it was just closed, the next scan will know
	_, rest, _ := strings.Cut(string(text), "flags:\t")
	octal, _, _ := strings.Cut(rest, "\n")
	flags, _ := strconv.ParseUint(octal, 8, 32)
	return flags&unix.O_PATH != 0
}

// mappedDevices returns the character devices among a process's mappings.
func (in *inspector) mappedDevices(dir string, buffer []byte) (mapped []api.Device, hasMemory bool, err error) {
	maps, err := unix.Open(dir+"/maps", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, false, err
	}
	defer unix.Close(maps)
	for kept := 0; ; hasMemory = true {
		size, err := unix.Read(maps, buffer[kept:])
		if err != nil || size == 0 {
			return mapped, hasMemory, err
		}
		text := buffer[:kept+size]
		whole := bytes.LastIndexByte(text, '\n') + 1
		if whole == 0 && len(text) == len(buffer) { // a path longer than the buffer; its line's start is what counts
			whole = len(text)
		}
		for line := range bytes.Lines(text[:whole]) {
			if device := in.mappedDevice(dir, line); device != (api.Device{}) && !slices.Contains(mapped, device) {
				mapped = append(mapped, device)
			}
		}
		kept = copy(buffer, text[whole:])
	}
}

// mappedDevice reads "start-end perms offset device inode path". The path says nothing: a node can have any.
func (in *inspector) mappedDevice(dir string, line []byte) api.Device {
	var spaces [5]int
	for n, from := 0, 0; n < len(spaces); n++ {
		next := bytes.IndexByte(line[from:], ' ')
		if next < 0 {
			return api.Device{}
		}
		spaces[n], from = from+next, from+next+1
	}
	file := line[spaces[2]+1 : spaces[4]]
	if string(file) == "00:00 0" {
		return api.Device{}
	}
	in.mu.Lock()
	device, known := in.mapped[string(file)]
	in.mu.Unlock()
	if known {
		return device
	}
	start, end, _ := strings.Cut(string(line[:spaces[0]]), "-")
	addresses := strings.TrimLeft(start, "0") + "-" + strings.TrimLeft(end, "0")
	device, err := deviceAt(unix.AT_FDCWD, dir+"/map_files/"+addresses)
	if err == nil {
		in.mu.Lock()
		in.mapped[string(file)] = device
		in.mu.Unlock()
	}
	return device
}

// describe gives an inspection its holder. tid is a thread of the process that has not ended.
func (in *inspector) describe(i *inspection, tid int, held, open []api.Device) error {
	const firstRenderMinor = 128 // DRM's nodes for screens come before
	stat, statErr := process.Stat(i.pid)
	thread, threadErr := process.Stat(tid)
	uid, _, uidErr := process.UIDs(tid)
	place, placeErr := process.PlaceOf(tid)
	if err := errors.Join(statErr, threadErr, uidErr, placeErr); err != nil {
		return err
	}
	p := Process{
		ID: process.IDOf(i.pid, stat), Name: process.NameOf(stat), UID: uid, Place: place,
		Exiting: thread.Flags&process.ExitingFlag != 0,
		Display: slices.ContainsFunc(open, func(d api.Device) bool {
			return d.Major == gpu.DRMMajor && d.Minor < firstRenderMinor
		}),
		MPSServer: runsRootsProgram(tid, "nvidia-cuda-mps-server"),
	}
	p.Devices = slices.DeleteFunc(held, func(d api.Device) bool { return d == in.control })
	if p.ControlOnly = len(p.Devices) == 0; p.ControlOnly {
		if p.Devices = nil; i.before != nil && i.before.ID == p.ID {
			p.Devices = i.before.Devices
		}
	}
	p.Job, p.InJob = slurm.JobOf(tid, place)
	i.holder.Store(new(p.asOwners()))
	return nil
}

// asOwners makes a container's process one of the user and the job that created it, whatever uid it has inside.
func (p Process) asOwners() Process {
	if origin, owned := container.At(p.Place); owned {
		p.UID = origin.UID
		if origin.Kind == container.Job && !origin.Ended() {
			p.Job, p.InJob = origin.Job, true
		}
	}
	return p
}

func runsRootsProgram(pid int, name string) bool {
	var stat unix.Statx_t
	exe := "/proc/" + strconv.Itoa(pid) + "/exe"
	return process.Program(pid) == name &&
		unix.Statx(unix.AT_FDCWD, exe, unix.AT_STATX_DONT_SYNC, unix.STATX_UID, &stat) == nil && stat.Uid == 0
}
