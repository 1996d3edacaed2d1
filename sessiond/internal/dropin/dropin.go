// Package dropin keeps files in a unit's ".d" and ".wants" directories. systemd reads them at its next reload.
package dropin

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
)

// Write makes the directory too.
func Write(path string, text []byte) error { return durable.Replace(path, text, 0o644) }

// IsCurrent reports whether Write would change nothing.
func IsCurrent(path string, text []byte) bool {
	written, _ := os.ReadFile(path) // a missing file differs too
	return bytes.Equal(written, text)
}

// Remove removes a file if it is there, and its directory if that is then empty.
func Remove(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_ = os.Remove(filepath.Dir(path)) // stays if it holds other files
	return nil
}
