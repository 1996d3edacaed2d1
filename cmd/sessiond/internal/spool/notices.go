package spool

import (
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// CopyNotices writes the daemon's notices about a booking to out, as they come, until ended is closed.
func CopyNotices(out io.Writer, booking string, ended <-chan struct{}) {
	var copied int64
	var last os.FileInfo
	look := func() {
		file, err := os.Open(filepath.Join(api.NoticeDir, booking))
		if err != nil { // there are none, or old ones have been removed
			copied, last = 0, nil
			return
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.Size() > copied {
			more, _ := io.Copy(out, io.NewSectionReader(file, copied, info.Size()-copied)) // else at the next look
			copied, last = copied+more, info
		}
	}
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ticks:
			look()
		case <-ended:
			if look(); last != nil && time.Since(last.ModTime()) < time.Hour {
				time.Sleep(200 * time.Millisecond) // the notice of a signal comes just after the signal
				look()
			}
			return
		}
	}
}
