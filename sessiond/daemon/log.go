package daemon

import (
	"fmt"
	"os"
	"sync/atomic"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// logger writes to the journal, down to the policy's log_level.
type logger struct {
	least atomic.Int32
}

func (l *logger) setLevel(level policy.LogLevel) {
	priorities := map[policy.LogLevel]journal.Priority{
		policy.LogDebug: journal.PriDebug, policy.LogInfo: journal.PriInfo, policy.LogWarning: journal.PriWarning,
	}
	l.least.Store(int32(priorities[level]))
}

func (l *logger) debugf(format string, args ...any) { l.printf(journal.PriDebug, format, args...) }
func (l *logger) infof(format string, args ...any)  { l.printf(journal.PriInfo, format, args...) }
func (l *logger) warnf(format string, args ...any)  { l.printf(journal.PriWarning, format, args...) }
func (l *logger) errorf(format string, args ...any) { l.printf(journal.PriErr, format, args...) }

func (l *logger) printf(priority journal.Priority, format string, args ...any) {
	l.send(priority, fmt.Sprintf(format, args...), map[string]string{})
}

func (l *logger) send(priority journal.Priority, message string, fields map[string]string) {
	if priority > journal.PriWarning && int32(priority) > l.least.Load() {
		return
	}
	fields["SYSLOG_IDENTIFIER"] = api.JournalName
	if journal.Send(message, priority, fields) != nil {
		fmt.Fprintln(os.Stderr, message)
	}
}
