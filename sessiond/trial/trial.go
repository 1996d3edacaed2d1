// Package trial makes a login through the real PAM stack, without authentication, and opens devices in it.
package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/msteinert/pam/v2"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/selinux"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// The subcommands that run Serve and Open.
const (
	Command     = "trial-login"
	OpenCommand = "trial-open"
)

// Nobody is the unprivileged account that every system has.
const Nobody = "nobody"

const (
	loginVariable = "SESSIOND_TRIAL"
	// programVariable names the program to run as the user, since the trial may be a copy that only root can run.
	programVariable = "SESSIOND_PROGRAM"
	resultMark      = "result of the trial: "
)

const limit = 90 * time.Second // the module alone may take a minute

// Login is a login to try.
type Login struct {
	User    string   `json:"user"`
	Account bool     `json:"account"` // run the account stack too, and not only the session's
	Nodes   []string `json:"nodes"`   // to open as the user
}

// Unprivileged is a login that tries the managed GPUs whose nodes are there.
func Unprivileged(name string, inventory gpu.Inventory) Login {
	login := Login{User: name}
	for _, card := range inventory.Select(true) {
		if _, there := gpu.DeviceAt(card.Path()); there {
			login.Nodes = append(login.Nodes, card.Path())
		}
	}
	return login
}

// Result is how it went.
type Result struct {
	Refusal string   `json:"refusal"` // empty if it was let in
	Opened  []string `json:"opened"`  // the nodes that were not closed to it, even after a refusal
}

// RefusedByPolicy reports whether the policy refused the login: it had no job, or a booking is exclusive.
func (r Result) RefusedByPolicy() bool {
	return strings.Contains(r.Refusal, policy.NoJobs) || strings.Contains(r.Refusal, policy.WholeMachine)
}

// Run tries a login by sshd's stack. It has systemd start the process, as it starts sshd: one
// inside the caller's own session would get no session from logind, and keep the caller's filter.
func (l Login) Run(ctx context.Context) (Result, error) {
	self, err := os.Executable()
	if err != nil {
		return Result{}, err
	}
	program := self
	if selinux.Enabled() { // in another domain, the trial would pass where a real login fails
		if program, err = selinux.LikeSSHD(self); err != nil {
			return Result{}, err
		}
		defer os.Remove(program)
	}
	ctx, cancel := context.WithTimeout(ctx, limit+10*time.Second)
	defer cancel()
	printed, err := runUnit(ctx, "--setenv="+loginVariable+"="+string(api.Encode(l)),
		"--setenv="+programVariable+"="+self, program, Command)
	_, result, finished := strings.Cut(printed, resultMark) // a module may print too
	if err != nil || !finished {
		return Result{}, fmt.Errorf("a trial login as %s did not finish: %w: %.300s",
			l.User, cmp.Or(err, errors.New("it gave no result")), api.Text(printed))
	}
	result, _, _ = strings.Cut(result, "\n")
	return api.Document[Result](result).Decode()
}

// runUnit returns all that a transient service prints. systemd opens the pipe by its path, since SELinux lets none
// pass through the bus, as "systemd-run --pipe" would have it.
func runUnit(ctx context.Context, args ...string) (string, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer reader.Close()
	printed := make(chan []byte)
	go func() {
		text, _ := io.ReadAll(reader) // the deadline ends it if a module has left a child with the pipe
		printed <- text
	}()
	cmd := exec.CommandContext(ctx, "systemd-run", append([]string{
		"--quiet", "--collect", "--wait", "--description=Trial login of gpu-sessiond",
		fmt.Sprintf("--property=RuntimeMaxSec=%.0f", limit.Seconds()),
		fmt.Sprintf("--property=StandardOutput=file:/proc/%d/fd/%d", os.Getpid(), writer.Fd()),
	}, args...)...)
	cmd.Stderr = writer
	err = errors.Join(cmd.Run(), writer.Close(), reader.SetReadDeadline(time.Now().Add(time.Second)))
	return strings.TrimSpace(string(<-printed)), err
}

// pam_loginuid works only on a process's first thread, and only init is sure to run on that.
func init() {
	if len(os.Args) > 1 && os.Args[1] == Command {
		runtime.LockOSThread()
	}
}

// Serve makes the login that Run asks for, and prints the result. Call it from the main goroutine.
func Serve(ctx context.Context) error {
	login, err := api.Document[Login](os.Getenv(loginVariable)).Decode()
	if err != nil {
		return err
	}
	var said []string
	transaction, err := pam.StartFunc("sshd", login.User, func(style pam.Style, message string) (string, error) {
		if style == pam.ErrorMsg {
			said = append(said, message)
		}
		return "", nil
	})
	if err != nil {
		return err
	}
	defer transaction.End() //nolint:errcheck // the process ends next
	refusal := errors.Join(transaction.SetItem(pam.Rhost, "localhost"), transaction.SetItem(pam.Tty, "ssh"))
	if refusal == nil && login.Account {
		refusal = transaction.AcctMgmt(0)
	}
	if refusal == nil {
		if refusal = transaction.OpenSession(0); refusal == nil {
			defer transaction.CloseSession(0) //nolint:errcheck // as for sshd, the login is over
		}
	}
	var result Result
	if refusal != nil {
		result.Refusal = strings.Join(append(said, "("+refusal.Error()+")"), " ")
	}
	if result.Opened, err = openAs(ctx, login.User, login.Nodes); err != nil {
		return err
	}
	fmt.Printf("\n%s%s\n", resultMark, api.Encode(result))
	return nil
}

func openAs(ctx context.Context, name string, nodes []string) ([]string, error) {
	if nodes == nil {
		return nil, nil
	}
	account, err := user.Lookup(name)
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	// Through a shell, which under SELinux is the way from sshd's domain into a user's.
	args := append([]string{"-c", `exec "$0" "$@"`, os.Getenv(programVariable), OpenCommand}, nodes...)
	cmd := exec.CommandContext(ctx, "/bin/sh", args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	out, err := cmd.Output()
	return strings.Fields(string(out)), errors.Join(uidErr, gidErr, err)
}

// Open prints each node that it is not refused: one that fails to open for another reason was not closed.
func Open(nodes []string) {
	for _, node := range nodes {
		file, err := os.OpenFile(node, os.O_RDWR|syscall.O_NONBLOCK, 0)
		if err == nil {
			_ = file.Close()
		}
		if !errors.Is(err, syscall.EPERM) && !errors.Is(err, syscall.EACCES) {
			fmt.Println(node)
		}
	}
}
