package notify

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
)

const (
	maxWaiting     = 256 // notices that wait for notify_command
	commandTimeout = 30 * time.Second
)

// Sender delivers notices.
type Sender struct {
	systemd *gate.Systemd
	waiting chan delivery
}

type delivery struct {
	notice  Notice
	command []string
}

// NewSender returns a sender whose commands wait for Run.
func NewSender(manager *gate.Systemd) *Sender {
	return &Sender{manager, make(chan delivery, maxWaiting)}
}

// Send gives a notice to its user's terminals and runs, the journal and the command, if any. It waits for none.
func (s *Sender) Send(n Notice, command []string) {
	n.Version, n.Time = api.ReportVersion, time.Now().Truncate(time.Second)
	writeToTerminals(n.UID, "\r\n\agpu-sessiond: "+strings.ReplaceAll(n.Message, "\n", "\r\n")+"\r\n")
	writeForRuns(n)
	slog.Info(fmt.Sprintf("to user %d: %s", n.UID, strings.ReplaceAll(n.Message, "\n", " ")),
		"SESSIOND_EVENT", n.Event, "SESSIOND_UID", n.UID)
	if len(command) > 0 {
		select {
		case s.waiting <- delivery{n, command}:
		default:
			slog.Warn(fmt.Sprintf("notify_command does not get this notice: %d are already waiting for it", maxWaiting))
		}
	}
}

// writeToTerminals goes by who owns each, since utmp knows nothing of tmux's panes and is gone from newer systems.
func writeToTerminals(uid api.UID, text string) {
	for _, pattern := range []string{"/dev/pts/[0-9]*", "/dev/tty[1-9]*"} {
		paths, _ := filepath.Glob(pattern) // fails only for a bad pattern
		for _, path := range paths {
			var stat unix.Stat_t
			if unix.Lstat(path, &stat) != nil || stat.Uid != uint32(uid) || stat.Mode&unix.S_IFMT != unix.S_IFCHR {
				continue
			}
			if uid == 0 && !strings.HasPrefix(path, "/dev/pts/") { // every console that nobody uses is root's
				continue
			}
			if fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
				_, _ = unix.Write(fd, []byte(text)) // one that nobody reads is full
				_ = unix.Close(fd)
			}
		}
	}
}

// Run runs the commands one at a time, until ctx ends.
func (s *Sender) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case d := <-s.waiting:
			if err := s.runCommand(ctx, d); err != nil {
				slog.Warn(fmt.Sprintf("notify_command failed: %v; see: journalctl -t sessiond-notify", err))
			}
		}
	}
}

// runCommand has systemd run it, outside the daemon's sandbox, in which no mail could be sent.
func (s *Sender) runCommand(ctx context.Context, d delivery) error {
	var command []string
	for _, word := range d.command {
		command = append(command, strings.ReplaceAll(word, "$", "$$")) // systemd would expand it
	}
	lookup, cancel := context.WithTimeout(ctx, time.Second) // other users' notices wait behind this one
	defer cancel()
	d.notice.User, _ = d.notice.UID.LookUp(lookup) // a number will do
	d.notice.Host, _ = os.Hostname()
	properties := []systemd.Property{
		systemd.PropDescription("Notice from gpu-sessiond"), systemd.PropType("oneshot"),
		systemd.PropExecStart(command, false),
		{Name: "StandardInput", Value: dbus.MakeVariant("data")},
		{Name: "StandardInputData", Value: dbus.MakeVariant([]byte(api.Encode(d.notice) + "\n"))},
		{Name: "SyslogIdentifier", Value: dbus.MakeVariant("sessiond-notify")},
		{Name: "TimeoutStartUSec", Value: dbus.MakeVariant(uint64(commandTimeout.Microseconds()))},
		{Name: "KillMode", Value: dbus.MakeVariant("process")}, // sendmail delivers in the background
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	ctx, cancel = context.WithTimeout(ctx, 2*commandTimeout)
	defer cancel()
	unit := fmt.Sprintf("sessiond-notify-%.8s.service", rand.Text())
	return gate.RunJob(ctx, func(done chan<- string) (int, error) {
		return s.systemd.StartTransientUnitContext(ctx, unit, "fail", properties, done)
	})
}
