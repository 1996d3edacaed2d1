package daemon

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/coreos/go-systemd/v22/journal"
	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
)

const (
	maxNotices    = 256 // that wait for notify_command
	notifyTimeout = 30 * time.Second
)

// notice is a message for one user, as notify_command reads it.
type notice struct {
	Version int           `json:"version"`
	Time    time.Time     `json:"time"`
	Host    string        `json:"host"`
	Event   string        `json:"event"`
	UID     api.UID       `json:"uid"`
	User    string        `json:"user"`
	Booking api.BookingID `json:"booking,omitempty"`
	PIDs    []int         `json:"pids,omitempty"`
	Message string        `json:"message"`
}

// tell sends a notice to its user's terminals, the journal and notify_command. It waits for none of them.
func (d *daemon) tell(n notice, format string, args ...any) {
	n.Version, n.Time, n.Message = api.ReportVersion, time.Now().Truncate(time.Second), fmt.Sprintf(format, args...)
	writeToTerminals(n.UID, "\r\n\agpu-sessiond: "+strings.ReplaceAll(n.Message, "\n", "\r\n")+"\r\n")
	d.log.send(journal.PriInfo, fmt.Sprintf("to user %d: %s", n.UID, strings.ReplaceAll(n.Message, "\n", " ")),
		map[string]string{"SESSIOND_EVENT": n.Event, "SESSIOND_UID": n.UID.String()})
	if len(d.view.Load().policy.NotifyCommand) > 0 {
		select {
		case d.notices <- n:
		default:
			d.log.warnf("notify_command is %d notices behind, and misses this one", maxNotices)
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

// runNotifyCommands runs one at a time, until ctx ends.
func (d *daemon) runNotifyCommands(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case n := <-d.notices:
			if err := d.runNotifyCommand(ctx, n); err != nil {
				d.log.warnf("notify_command failed: %v; see: journalctl -t sessiond-notify", err)
			}
		}
	}
}

// runNotifyCommand has systemd run it, outside the daemon's sandbox, in which no mail could be sent.
func (d *daemon) runNotifyCommand(ctx context.Context, n notice) error {
	ctx, cancel := context.WithTimeout(ctx, 2*notifyTimeout)
	defer cancel()
	var command []string
	for _, word := range d.view.Load().policy.NotifyCommand {
		command = append(command, strings.ReplaceAll(word, "$", "$$")) // systemd would expand it
	}
	if command == nil {
		return nil
	}
	n.User, _ = n.UID.LookUp(ctx) // a number will do
	n.Host, _ = os.Hostname()
	properties := []systemd.Property{
		systemd.PropDescription("Notice from gpu-sessiond"), systemd.PropType("oneshot"), systemd.PropExecStart(command, false),
		{Name: "StandardInput", Value: dbus.MakeVariant("data")},
		{Name: "StandardInputData", Value: dbus.MakeVariant([]byte(api.Encode(n) + "\n"))},
		{Name: "SyslogIdentifier", Value: dbus.MakeVariant("sessiond-notify")},
		{Name: "TimeoutStartUSec", Value: dbus.MakeVariant(uint64(notifyTimeout.Microseconds()))},
		{Name: "KillMode", Value: dbus.MakeVariant("process")}, // sendmail delivers in the background
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	return gate.RunJob(ctx, func(done chan<- string) (int, error) {
		return d.systemd.StartTransientUnitContext(ctx, fmt.Sprintf("sessiond-notify-%.8s.service", rand.Text()), "fail", properties, done)
	})
}
