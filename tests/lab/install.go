package lab

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
)

// Install copies the result of "make install" into the guest. It enables nothing.
func (g *Guest) Install(ctx context.Context) error {
	goMod, err := onHost(ctx, "go", "env", "GOMOD")
	if err != nil {
		return err
	}
	stage, err := os.MkdirTemp("", "sessiond-stage-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
	source := filepath.Dir(strings.TrimSpace(string(goMod)))
	if _, err := onHost(ctx, "make", "-C", source, "install", "DESTDIR="+stage, "PAMDIR=/usr/lib/x86_64-linux-gnu/security"); err != nil {
		return err
	}
	archive, err := onHost(ctx, "tar", "-C", stage, "--owner=0", "--group=0", "-c", ".")
	if err != nil {
		return err
	}
	_, err = g.root.Feed("tar -C / -x --no-overwrite-dir", bytes.NewReader(archive))
	return err
}
