package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// patience bounds a wait for a condition. It is no claim about speed.
const patience = time.Minute

var (
	allAuths = []lab.Auth{lab.PublicKey, lab.Password, lab.KeyboardInteractive}

	noNodes     []string
	sharedNodes = []string{"/dev/nvidia-uvm", "/dev/nvidiactl"}
	allNodes    = nodes(0, 1, 2, 3)

	// indexOfMinor follows the stand-in driver.
	indexOfMinor = []int{1, 3, 0, 2}
)

// nodes are what it takes to use the GPUs with these minors.
func nodes(minors ...int) []string {
	paths := slices.Clone(sharedNodes)
	for _, minor := range minors {
		paths = append(paths, fmt.Sprintf("/dev/nvidia%d", minor))
	}
	slices.Sort(paths)
	return paths
}

// shell is a login whose failures fail a test.
type shell struct {
	*lab.Login
	t *testing.T
}

func root(t *testing.T) shell { return shell{machine(t).Root(), t} }

func login(t *testing.T, user string) shell {
	t.Helper()
	return loginBy(t, user, lab.PublicKey)
}

// loginBy returns once sshd has placed the login, which it does after authentication has ended.
func loginBy(t *testing.T, user string, auth lab.Auth) shell {
	t.Helper()
	s := connect(t, user, auth)
	_, _, _ = s.SendRequest("keepalive@openssh.com", true, nil) // any answer will do
	return s
}

func connect(t *testing.T, user string, auth lab.Auth) shell {
	t.Helper()
	l, err := machine(t).Login(t.Context(), user, auth)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	return shell{l, t}
}

func (s shell) run(format string, args ...any) string {
	s.t.Helper()
	out, err := s.Run(fmt.Sprintf(format, args...))
	if err != nil {
		s.t.Fatal(err)
	}
	return out
}

// fails runs a command that must end with an exit status and print the phrases.
func (s shell) fails(status int, command string, phrases ...string) {
	s.t.Helper()
	out, err := s.Run(command)
	if exit, _ := errors.AsType[*ssh.ExitError](err); exit == nil || exit.ExitStatus() != status {
		s.t.Fatalf("%s: want exit status %d, got %v\n%s", command, status, err, out)
	}
	wantText(s.t, out, phrases...)
}

// isRefused checks that the session stack turned the login down.
func (s shell) isRefused(phrases ...string) {
	s.t.Helper()
	s.fails(254, "true", append(phrases, "Access denied by gpu-sessiond")...)
}

// screen types a line into an interactive shell. The first screen of a login has its greeting.
func (s shell) screen(line string) string {
	s.t.Helper()
	out, err := s.Type(line)
	if err != nil {
		s.t.Fatal(err)
	}
	return out
}

// await repeats a command until it succeeds.
func (s shell) await(format string, args ...any) (out string) {
	s.t.Helper()
	eventually(s.t, func() (err error) {
		out, err = s.Run(fmt.Sprintf(format, args...))
		return err
	})
	return out
}

// opens checks that the login opens these of /dev/nvidia*, and gets EPERM from all others.
func (s shell) opens(want []string) {
	s.t.Helper()
	wantOpened(s.t, s.run("try-open"), want)
}

// comesToOpen waits until opens would pass.
func (s shell) comesToOpen(want []string) {
	s.t.Helper()
	eventually(s.t, func() error { return checkOpened(s.run("try-open"), want) })
}

func (s shell) awaitDisconnect() {
	s.t.Helper()
	eventually(s.t, func() error {
		if _, _, err := s.SendRequest("keepalive@openssh.com", true, nil); err == nil {
			return errors.New("the login is still connected")
		}
		return nil
	})
}

// cgroup is the one that decides which devices the login may open.
func (s shell) cgroup() string {
	s.t.Helper()
	return s.run("%s | cut -d: -f3", devicesCgroup)
}

// devicesCgroup prints a line of /proc/self/cgroup. In a box, that file also lists the host's v1 hierarchies.
const devicesCgroup = `grep "$(test -d /sys/fs/cgroup/devices && echo :devices: || echo ^0::)" /proc/self/cgroup`

// undo runs a command as root when a subtest ends.
func undo(t *testing.T, format string, args ...any) {
	afterSubtest(t, func() {
		if _, err := machine(t).Root().Run(fmt.Sprintf(format, args...)); err != nil {
			t.Error(err)
		}
	})
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	// This also runs in clean-ups, after t.Context has ended.
	if err := lab.Poll(context.Background(), patience, try); err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(got, phrase) {
			t.Errorf("want %q in:\n%s", phrase, got)
		}
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantOpened(t *testing.T, tryOpenOutput string, want []string) {
	t.Helper()
	if err := checkOpened(tryOpenOutput, want); err != nil {
		t.Error(err)
	}
}

func checkOpened(tryOpenOutput string, want []string) error {
	got, err := parseOpened(tryOpenOutput)
	if err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("opened %q, want %q", got, want)
	}
	return err
}

// parseOpened accepts no refusal but the device filter's, and no output that tried nothing.
func parseOpened(tryOpenOutput string) (opened []string, err error) {
	err = fmt.Errorf("no device was tried:\n%s", tryOpenOutput)
	for line := range strings.Lines(tryOpenOutput) {
		path, result, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch {
		// nvidia-uvm-tools is there once the daemon has made it.
		case !strings.HasPrefix(path, "/dev/") || path == "/dev/nvidia-uvm-tools":
			continue
		case result == "open":
			opened = append(opened, path)
		case result != "EPERM":
			return nil, fmt.Errorf("%s gave %s, which is not the filter's EPERM", path, result)
		}
		err = nil
	}
	slices.Sort(opened)
	return opened, err
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	return value
}
