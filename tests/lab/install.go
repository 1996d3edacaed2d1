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
	source, err := sourceDir(ctx)
	if err != nil {
		return err
	}
	stage, err := os.MkdirTemp("", "sessiond-stage-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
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

// InstallTool builds a program under tests/, and puts it on the guest's PATH.
func (g *Guest) InstallTool(ctx context.Context, name string) error {
	source, err := sourceDir(ctx)
	if err != nil {
		return err
	}
	path := filepath.Join(source, ".build", name)
	if _, err := onHost(ctx, "go", "-C", source, "build", "-ldflags=-s", "-o", path, "./tests/"+name); err != nil {
		return err
	}
	program, err := os.Open(path)
	if err != nil {
		return err
	}
	defer program.Close()
	_, err = g.root.Feed("install /dev/stdin /usr/local/bin/"+name, program)
	return err
}

func sourceDir(ctx context.Context) (string, error) {
	goMod, err := onHost(ctx, "go", "env", "GOMOD")
	return filepath.Dir(strings.TrimSpace(string(goMod))), err
}
