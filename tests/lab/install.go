package lab

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// packVariable names the directory of a packed lab, which has a tree and all that would be built for it.
const packVariable = "LAB_PACK"

// Install copies the result of "make install" into the machine. It enables nothing.
func (m *Machine) Install(ctx context.Context) error {
	return m.unpack("product", func(source, stage string) error { return m.makeInstall(ctx, source, stage) })
}

// InstallRelease is Install for the product as it was at a commit.
func (m *Machine) InstallRelease(ctx context.Context, commit string) error {
	return m.unpack(commit, func(source, stage string) error {
		checkout := filepath.Join(source, ".build", "release-"+commit)
		const script = `[ -d "$2" ] || { mkdir -p "$2" && git -C "$0" archive "$1" | tar -x -C "$2"; }`
		if _, err := onHost(ctx, "sh", "-c", script, source, commit, checkout); err != nil {
			return err
		}
		return m.makeInstall(ctx, checkout, stage, "VERSION=0+"+commit)
	})
}

// InstallTool builds a program under tests/, and puts it on the machine's PATH.
func (m *Machine) InstallTool(ctx context.Context, name string) error {
	return m.unpack(name, func(source, stage string) error {
		_, err := onHost(ctx, "env", m.compiler(), "go", "-C", source, "build", "-trimpath", "-ldflags=-s",
			"-o", filepath.Join(stage, "usr/local/bin", name), "./tests/"+name)
		return err
	})
}

func (m *Machine) makeInstall(ctx context.Context, source, stage string, more ...string) error {
	args := []string{"-C", source, "install", "DESTDIR=" + stage, "PAMDIR=/usr/lib/x86_64-linux-gnu/security"}
	if m.Suite == "bullseye" {
		args = append(args, m.compiler(), "BUILD=.build/bullseye")
	}
	_, err := onHost(ctx, "make", append(args, more...)...)
	return err
}

// compiler sets CC. Debian 11's C library is older than the host's, so programs for it are linked against its own.
func (m *Machine) compiler() string {
	if m.Suite != "bullseye" {
		return "CC=gcc"
	}
	libraries := m.tree.file("root/usr/lib/x86_64-linux-gnu")
	return fmt.Sprintf("CC=gcc --sysroot=%s -B%s -L%[2]s", m.tree.file("root"), libraries)
}

// archives has what this process has built, since each test has a machine of its own.
var archives = struct {
	sync.Mutex
	byName map[string][]byte
}{byName: map[string][]byte{}}

// unpack puts into the machine what build leaves in a staging directory.
func (m *Machine) unpack(name string, build func(source, stage string) error) error {
	archive, err := archiveOf(name, build)
	if err == nil {
		_, err = m.root.Feed("tar -C / -x --no-overwrite-dir", bytes.NewReader(archive))
	}
	return err
}

func archiveOf(name string, build func(source, stage string) error) (archive []byte, err error) {
	if pack := os.Getenv(packVariable); pack != "" {
		return os.ReadFile(filepath.Join(pack, name+".tar"))
	}
	archives.Lock()
	defer archives.Unlock()
	if archive, built := archives.byName[name]; built {
		return archive, nil
	}
	goMod, err := onHost(context.Background(), "go", "env", "GOMOD")
	if err != nil {
		return nil, err
	}
	stage, err := os.MkdirTemp("", "sessiond-stage-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(stage)
	if err := build(filepath.Dir(strings.TrimSpace(string(goMod))), stage); err != nil {
		return nil, err
	}
	if archive, err = onHost(context.Background(), "tar", "-C", stage, "--owner=0", "--group=0", "-c", "."); err == nil {
		archives.byName[name] = archive
	}
	return archive, err
}
