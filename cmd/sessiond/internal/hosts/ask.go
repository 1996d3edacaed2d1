package hosts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// sshOptions override the user's configuration only where it could prompt, open a port, or run something else.
var sshOptions = []string{
	"-T", "-a", "-x", "-oBatchMode=yes", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no", "-oRemoteCommand=none",
}

const remoteCommand = "sessiond status --json"

// Answer has a host's status, or why there is none.
type Answer struct {
	Host   Name        `json:"host"`
	Status *api.Status `json:"status,omitempty"`
	Error  api.Text    `json:"error,omitempty"`
}

// Ask asks all the hosts at once. The channel has each answer as it comes, and needs no reader.
func Ask(ctx context.Context, list List, timeout time.Duration) (<-chan Answer, error) {
	ssh, err := exec.LookPath("ssh")
	if err != nil {
		return nil, fmt.Errorf("other hosts are asked over ssh, so install OpenSSH's client: %w", err)
	}
	answers := make(chan Answer, len(list))
	for _, host := range list {
		go func() {
			status, err := askHost(ctx, ssh, host, timeout)
			if err != nil {
				answers <- Answer{Host: host, Error: api.Text(err.Error())}
			} else {
				answers <- Answer{Host: host, Status: &status}
			}
		}()
	}
	return answers, nil
}

func askHost(ctx context.Context, ssh string, host Name, timeout time.Duration) (api.Status, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		fmt.Errorf("no answer within %s (to wait longer, use --timeout)", timeout))
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	stdout, stderr := &limitedBuffer{full: giveUp}, &limitedBuffer{full: giveUp}
	cmd := exec.CommandContext(ctx, ssh, sshOptions...)
	cmd.Args = append(cmd.Args, "--", string(host), remoteCommand)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	// BatchMode does not reach the ssh of a ProxyJump. In a session of its own that has no terminal to prompt on,
	// and ends with its parent.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second // the master of a ControlPersist can keep stderr open
	runErr := cmd.Run()

	// A host with a problem prints its status and exits 1, so the exit status counts only where there is none.
	status, err := parseStatus(stdout.text)
	switch {
	case err == nil:
		return status, nil
	case ctx.Err() != nil:
		return status, context.Cause(ctx)
	case runErr != nil && errors.Is(err, errNoStatus):
		return status, whyItFailed(runErr, stdout.text, stderr.text)
	}
	return status, err
}

// whyItFailed picks the line that says it, from below a banner or a start-up file's output.
func whyItFailed(runErr error, stdout, stderr []byte) error {
	const commandNotFound, longest = 127, 200
	if exit, _ := errors.AsType[*exec.ExitError](runErr); exit != nil && exit.ExitCode() == commandNotFound {
		return errors.New("sessiond is not installed there, or is not on the PATH")
	}
	var last, ours []byte
	for line := range bytes.Lines(bytes.Join([][]byte{stdout, stderr}, []byte("\n"))) {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			last = line
		}
		if message, is := bytes.CutPrefix(line, []byte("sessiond: ")); is {
			ours = message
		}
	}
	switch {
	case ours != nil:
		return fmt.Errorf("%.*s", longest, ours)
	case last != nil:
		return fmt.Errorf("%.*s", longest, last)
	}
	return fmt.Errorf("ssh failed: %w", runErr)
}

// limitedBuffer keeps up to maxReply bytes, and calls full if there are more.
type limitedBuffer struct {
	text []byte
	full context.CancelCauseFunc
}

func (b *limitedBuffer) Write(more []byte) (int, error) {
	if len(b.text)+len(more) > maxReply {
		b.full(errTooLarge)
		return 0, errTooLarge
	}
	b.text = append(b.text, more...)
	return len(more), nil
}
