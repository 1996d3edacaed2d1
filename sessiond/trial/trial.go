// Package trial makes a login through the real PAM stack, without authentication, and opens devices in it.
package trial

import (
	"context"
	"errors"
	"fmt"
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
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// The subcommands that run Serve and Open.
const (
	Command     = "trial-login"
	OpenCommand = "trial-open"
)

// Nobody is the unprivileged account that every system has.
const Nobody = "nobody"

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

// RefusedByPolicy reports whether the gate refused the login as it was told to: for want of a job, or for an exclusive booking.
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
	ctx, cancel := context.WithTimeout(ctx, limit+10*time.Second)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "systemd-run", "--quiet", "--collect", "--wait", "--pipe", "--description=Trial login of gpu-sessiond",
		fmt.Sprintf("--property=RuntimeMaxSec=%.0f", limit.Seconds()), self, Command)
	cmd.Stdin, cmd.Stderr = strings.NewReader(string(api.Encode(l))), &stderr
	out, err := cmd.Output()
	if err != nil {
		return Result{}, fmt.Errorf("a trial login as %s did not finish: %w: %.300s", l.User, err, api.Text(strings.TrimSpace(stderr.String())))
	}
	lines := strings.Split(strings.TrimSpace(string(out)), "\n") // a module may print too
	return api.Document[Result](lines[len(lines)-1]).Decode()
}

// pam_loginuid works only on a process's first thread, and only init is sure to run on that.
func init() {
	if len(os.Args) > 1 && os.Args[1] == Command {
		runtime.LockOSThread()
	}
}

// Serve makes the login that its standard input asks for, and prints the result. Call it from the main goroutine.
func Serve(ctx context.Context) error {
	login, err := api.ReadDocument[Login]("/dev/stdin")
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
	fmt.Printf("\n%s\n", api.Encode(result))
	return nil
}

func openAs(ctx context.Context, name string, nodes []string) ([]string, error) {
	if nodes == nil {
		return nil, nil
	}
	account, userErr := user.Lookup(name)
	self, selfErr := os.Executable()
	if err := errors.Join(userErr, selfErr); err != nil {
		return nil, err
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	cmd := exec.CommandContext(ctx, self, append([]string{OpenCommand}, nodes...)...)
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
