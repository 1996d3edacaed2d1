// Package logs sends log/slog's records to the journal.
package logs

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// Journal is a slog.Handler. Each attribute becomes a field, so its key must be a name that the journal takes.
type Journal struct {
	Level slog.Leveler
	attrs []slog.Attr
}

// Enabled is part of slog.Handler.
func (j Journal) Enabled(_ context.Context, level slog.Level) bool { return level >= j.Level.Level() }

// WithAttrs is part of slog.Handler.
func (j Journal) WithAttrs(attrs []slog.Attr) slog.Handler {
	return Journal{j.Level, slices.Concat(j.attrs, attrs)}
}

// WithGroup is part of slog.Handler. The journal has no groups.
func (j Journal) WithGroup(string) slog.Handler { return j }

var priorities = map[slog.Level]journal.Priority{
	slog.LevelDebug: journal.PriDebug, slog.LevelInfo: journal.PriInfo,
	slog.LevelWarn: journal.PriWarning, slog.LevelError: journal.PriErr,
}

// Handle is part of slog.Handler.
func (j Journal) Handle(_ context.Context, record slog.Record) (err error) {
	fields := map[string]string{"SYSLOG_IDENTIFIER": api.JournalName}
	record = record.Clone()
	record.AddAttrs(j.attrs...)
	for attr := range record.Attrs {
		fields[attr.Key] = attr.Value.String()
	}
	if journal.Send(record.Message, priorities[record.Level], fields) != nil {
		_, err = fmt.Fprintln(os.Stderr, record.Message)
	}
	return err
}
