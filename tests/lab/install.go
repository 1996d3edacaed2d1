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

// build leaves files in a staging directory, which stands for the machine's root.
type build struct {
	name string
	run  func(source, stage string) error
}

// Install copies the result of "make install" into the machine. It enables nothing.
func (m *Machine) Install(ctx context.Context) error { return m.unpack(ctx, m.product(ctx)) }

// InstallRelease is Install for the product as it was at a commit.
func (m *Machine) InstallRelease(ctx context.Context, commit string) error {
	return m.unpack(ctx, build{commit, func(source, stage string) error {
		checkout := filepath.Join(source, ".build", "release-"+commit)
		if _, err := onHost(ctx, "make", "-C", source, ".build/release-"+commit); err != nil {
			return err
		}
		return m.makeInstall(ctx, checkout, stage, "VERSION=0+"+commit)
	}})
}

// InstallTool builds a program under tests/, and puts it on the machine's PATH.
func (m *Machine) InstallTool(ctx context.Context, name string) error {
	return m.unpack(ctx, m.tool(ctx, name))
}

func (m *Machine) product(ctx context.Context) build {
	return build{"product", func(source, stage string) error { return m.makeInstall(ctx, source, stage) }}
}

func (m *Machine) tool(ctx context.Context, name string) build {
	return build{name, func(source, stage string) error {
		_, err := onHost(ctx, "env", m.compiler(), "CGO_CPPFLAGS=-D_GNU_SOURCE",
			"go", "-C", source, "build", "-trimpath", "-ldflags=-s",
			"-o", filepath.Join(stage, "usr/local/bin", name), "./tests/"+name)
		return err
	}}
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

func (m *Machine) unpack(ctx context.Context, b build) error {
	archive, err := b.archive(ctx)
	if err == nil {
		_, err = m.root.Feed("tar -C / -x --no-overwrite-dir", bytes.NewReader(archive))
	}
	if err == nil && m.SELinux { // as a package manager would
		_, err = m.root.Run("restorecon -R /usr/local /usr/lib/x86_64-linux-gnu/security /etc/dbus-1")
	}
	return err
}

func (b build) archive(ctx context.Context) (archive []byte, err error) {
	if pack := os.Getenv(packVariable); pack != "" {
		return os.ReadFile(filepath.Join(pack, b.name+".tar"))
	}
	archives.Lock()
	defer archives.Unlock()
	if archive, built := archives.byName[b.name]; built {
		return archive, nil
	}
	goMod, err := onHost(ctx, "go", "env", "GOMOD")
	if err != nil {
		return nil, err
	}
	stage, err := os.MkdirTemp("", "sessiond-stage-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(stage)
	if err := b.run(filepath.Dir(strings.TrimSpace(string(goMod))), stage); err != nil {
		return nil, err
	}
	if archive, err = onHost(ctx, "tar", "-C", stage, "--owner=0", "--group=0", "-c", "."); err == nil {
		archives.byName[b.name] = archive
	}
	return archive, err
}
