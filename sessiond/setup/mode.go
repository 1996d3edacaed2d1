package setup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/renameio/v2"

	"github.com/gpu-sessiond/gpu-sessiond/etc"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

// settleMode writes the mode down, so that it does not change with what is installed later.
func settleMode(out io.Writer) error {
	text, err := policy.Read(policy.File)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = []byte(etc.Policy), nil
	}
	if err != nil {
		return err
	}
	p, err := policy.Parse(policy.File, text)
	if err != nil || p.Mode != policy.ModeAuto {
		return err
	}
	if _, err := slurm.LoadNode(p.Slurm.Config, p.Slurm.NodeName); err != nil {
		return fmt.Errorf("without Slurm nobody could get a GPU: %w", err)
	}
	settled := withMode(string(text), policy.ModeSlurm)
	if _, err := policy.Parse(policy.File, []byte(settled)); err != nil {
		return fmt.Errorf("cannot rewrite the mode in %s; set mode = %q there", policy.File, policy.ModeSlurm)
	}
	if err := replaceFile(policy.File, settled); err != nil {
		return err
	}
	fmt.Fprintf(out, "Wrote mode = %q to %s.\n", policy.ModeSlurm, policy.File)
	return nil
}

var autoMode = regexp.MustCompile(`(?m)^([ \t]*mode[ \t]*=[ \t]*)["']auto["']`)

func withMode(text string, mode policy.Mode) string {
	if autoMode.MatchString(text) {
		return autoMode.ReplaceAllString(text, fmt.Sprintf("${1}%q", mode))
	}
	return fmt.Sprintf("mode = %q\n%s", mode, text)
}

// replaceFile is atomic, keeps the file's permissions, and writes through a symbolic link.
func replaceFile(path, text string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(path, []byte(text), 0o644, renameio.WithTempDir(dir))
}
