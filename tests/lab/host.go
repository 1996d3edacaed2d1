package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"
)

// onHost runs a command on the host and returns its standard output.
func onHost(ctx context.Context, name string, args ...string) ([]byte, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return out, nil
}

// runShowing runs cmd and returns all that it printed. Lines that start with prefix are shown as they come.
func runShowing(cmd *exec.Cmd, prefix string, progress io.Writer) (string, error) {
	pipe, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return "", err
	}
	var all strings.Builder
	lines := bufio.NewScanner(io.TeeReader(pipe, &all))
	for lines.Scan() {
		if step, ok := strings.CutPrefix(lines.Text(), prefix); ok {
			fmt.Fprintf(progress, "lab:   %.70s\n", step)
		}
	}
	err = errors.Join(lines.Err(), cmd.Wait())
	return all.String(), err
}

// Poll calls try until it succeeds. If limit passes first, it returns try's last error.
func Poll(ctx context.Context, limit time.Duration, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// Trying costs CPU time that the awaited work needs, so a long wait tries less often.
	for pause := 20 * time.Millisecond; ; pause = min(pause*3/2, 400*time.Millisecond) {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting: %w", err)
		case <-time.After(pause):
		}
	}
}
