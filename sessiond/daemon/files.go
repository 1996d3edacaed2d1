package daemon

import (
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// writeDocument replaces a file whole or not at all. A full disk is no error if nothing changes.
func writeDocument[T any](path string, value T) error {
	text := string(api.Encode(value)) + "\n"
	if old, _ := os.ReadFile(path); string(old) == text {
		return nil
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(path, []byte(text), 0o600, renameio.WithTempDir(dir))
}
