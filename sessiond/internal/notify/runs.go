package notify

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// A run copies its notices to its own standard error, so that root writes to no file of a user's choosing.
// They say nothing that "sessiond status" does not show to all.
func writeForRuns(n Notice) {
	text := "gpu-sessiond: " + strings.ReplaceAll(n.Message, "\n", "\ngpu-sessiond: ") + "\n"
	for _, id := range slices.Compact(slices.Sorted(slices.Values(append(n.Runs, n.Booking)))) {
		if id == 0 {
			continue
		}
		if err := appendNotice(id, text); err != nil {
			slog.Warn("a notice could not be saved for its run's output: " + err.Error())
		}
	}
}

func appendNotice(id api.BookingID, text string) error {
	if err := os.MkdirAll(api.NoticeDir, 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(api.NoticeDir, id.String()), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteString(text)
	return err
}

// Prune removes the notices that their runs have long since read.
func Prune() {
	files, _ := os.ReadDir(api.NoticeDir) // there may be none
	for _, file := range files {
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > time.Hour {
			_ = os.Remove(filepath.Join(api.NoticeDir, file.Name())) // else next time
		}
	}
}
