package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// quickStrays spares a test the waits that a site wants.
const quickStrays = "strays.interval = '1s'\nstrays.grace = '2s'\n"

// takeBookings makes the machine one that is booked, with an empty calendar, until the test ends.
func takeBookings(t *testing.T, policy string) {
	t.Helper()
	keepPolicy(t)
	undo(t, `pkill -KILL -f '^hold |^sessiond (book|run)'; systemctl stop sessiond; `+
		`rm -f /var/lib/sessiond/{bookings.json,history.jsonl,kills.json}; systemctl start sessiond`)
	changePolicy(t, "mode = 'booking'\n"+policy)
}

// node is the device of the GPU with an index.
func node(index int) string { return fmt.Sprintf("/dev/nvidia%d", slices.Index(indexOfMinor, index)) }

// gpuNodes are what it takes to use the GPUs with these indexes.
func gpuNodes(indexes ...int) []string {
	var minors []int
	for _, index := range indexes {
		minors = append(minors, slices.Index(indexOfMinor, index))
	}
	return nodes(minors...)
}

func (s shell) book(flags string) api.Booking {
	s.t.Helper()
	return decode[api.Receipt](s.t, s.run("sessiond book --json %s", flags)).Booking
}

// hold starts a process that keeps GPUs open, and returns its pid.
func (s shell) hold(flags string, indexes ...int) string {
	s.t.Helper()
	for _, index := range indexes {
		flags += " " + node(index)
	}
	return s.run("hold -b %s", flags)
}

// holdAsService is hold in a service that nobody has confined. The unit ends with the test.
func holdAsService(t *testing.T, unit, properties, command string) string {
	t.Helper()
	undo(t, "systemctl kill -s KILL %s 2>/dev/null; systemctl stop %[1]s 2>/dev/null; rm -f /run/%[1]s.pid", unit)
	root(t).run("systemd-run --quiet --collect --unit=%s -p StandardOutput=truncate:/run/%[1]s.pid %s %s",
		unit, properties, command)
	return root(t).await("grep . /run/%s.pid", unit)
}

const isAlive = `test "$(ps -o nlwp=,state= -p %s | tr -d ' ' | grep -v '^1Z')"`

func wantAlive(t *testing.T, pids map[string]string) {
	t.Helper()
	var checks []string
	for kind, pid := range pids {
		checks = append(checks, fmt.Sprintf(isAlive+" || echo %q", pid, kind))
	}
	wantEqual(t, "ended, but should be spared", root(t).run("%s", strings.Join(checks, "; ")), "")
}

func awaitEnded(t *testing.T, pids ...string) {
	t.Helper()
	root(t).await("! "+isAlive, strings.Join(pids, ","))
}

// program is a command under way, whose failures fail a test.
type program struct {
	*lab.Program
	t *testing.T
}

func (s shell) start(terminal bool, format string, args ...any) program {
	s.t.Helper()
	p, err := s.Start(fmt.Sprintf(format, args...), terminal)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = p.Close() })
	return program{p, s.t}
}

// terminal opens one that shows what its user is told.
func (s shell) terminal() program {
	s.t.Helper()
	p := s.start(true, "echo ready; cat")
	p.prints("ready")
	return p
}

// prints waits for the phrases.
func (p program) prints(phrases ...string) {
	p.t.Helper()
	eventually(p.t, func() error {
		printed := p.Printed()
		for _, phrase := range phrases {
			if !strings.Contains(printed, phrase) {
				return fmt.Errorf("want %q in:\n%s", phrase, printed)
			}
		}
		return nil
	})
}

func (p program) types(text string) {
	p.t.Helper()
	if _, err := p.Input.Write([]byte(text)); err != nil {
		p.t.Fatal(err)
	}
}

func (p program) exits(status int) {
	p.t.Helper()
	ended := make(chan error, 1)
	go func() { ended <- p.Wait() }()
	eventually(p.t, func() error {
		if len(ended) == 0 {
			return errors.New("it is still running:\n" + p.Printed())
		}
		return nil
	})
	got, err := 0, <-ended
	if exit, is := errors.AsType[*ssh.ExitError](err); is {
		got, err = exit.ExitStatus(), nil
	}
	if err != nil || got != status {
		p.t.Fatalf("want exit status %d, got %d, %v:\n%s", status, got, err, p.Printed())
	}
}

func status(t *testing.T) api.Status {
	t.Helper()
	return decode[api.Status](t, root(t).run("sessiond status --json; true"))
}

// awaitHolder waits until the status shows a process as the test wants it.
func awaitHolder(t *testing.T, pid string, wanted func(api.Holder) bool) {
	t.Helper()
	eventually(t, func() error {
		s := status(t)
		for _, gpu := range s.GPUs {
			matches := func(h api.Holder) bool { return fmt.Sprint(h.PID) == pid && wanted(h) }
			if slices.ContainsFunc(gpu.Holders, matches) {
				return nil
			}
		}
		return fmt.Errorf("process %s is not as wanted in %s", pid, api.Encode(s.GPUs))
	})
}

// example returns the first block of a kind under a heading of the manual.
func example(t *testing.T, page, heading, language string) string {
	t.Helper()
	text, err := os.ReadFile("../../" + page)
	_, section, found := strings.Cut(string(text), "# "+heading+"\n")
	_, block, fenced := strings.Cut(section, "```"+language+"\n")
	if err != nil || !found || !fenced {
		t.Fatalf("%s has no %s block under %q: %v", page, language, heading, err)
	}
	block, _, _ = strings.Cut(block, "```")
	return block
}
