// Package durable writes files so that a crash, a power cut or a full disk leaves the old content or the new.
package durable

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// Replace gives a file new content. It keeps the permissions of one that exists, and writes through
// a symbolic link. A full disk is no error if nothing changes.
func Replace(path string, content []byte, mode fs.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
		return nil
	}
	return ReplaceAfter(path, content, mode, func() error { return nil })
}

// WriteDocument is Replace with a line of JSON.
func WriteDocument[T any](path string, value T, mode fs.FileMode) error {
	return Replace(path, []byte(api.Encode(value)+"\n"), mode)
}

// ReplaceAfter is Replace that always writes. It calls first once the new content has room on the disk,
// and keeps the old content if that fails.
func ReplaceAfter(path string, content []byte, mode fs.FileMode, first func() error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path,
		renameio.WithTempDir(dir), renameio.WithPermissions(mode), renameio.WithExistingPermissions())
	if err != nil {
		return writeError(path, err)
	}
	defer file.Cleanup() //nolint:errcheck // the error that led here is the one to report
	if _, err := file.Write(content); err != nil {
		return writeError(path, err)
	}
	if err := first(); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return writeError(path, err)
	}
	// Only this makes the rename last.
	parent, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

// writeError names the file, and not its temporary copy, so that a failure reads the same each time.
func writeError(path string, err error) error {
	if errno, is := errors.AsType[syscall.Errno](err); is {
		err = errno
	}
	return &fs.PathError{Op: "write", Path: path, Err: err}
}

// Append adds whole lines to a file. A new file lasts once Replace has been called in its directory.
func Append(path string, lines []byte, mode fs.FileMode) error {
	if len(lines) == 0 {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	last := []byte{0}
	if _, err := file.ReadAt(last, info.Size()-1); err == nil && last[0] != '\n' { // a power cut tore it
		lines = append([]byte{'\n'}, lines...)
	}
	if _, err := file.Write(lines); err != nil {
		return errors.Join(err, file.Truncate(info.Size()))
	}
	return file.Sync()
}
