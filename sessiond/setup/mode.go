package setup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"

	"github.com/gpu-sessiond/gpu-sessiond/etc"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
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
	mode := p.Authority()
	settled := withMode(string(text), mode)
	if _, err := policy.Parse(policy.File, []byte(settled)); err != nil {
		return fmt.Errorf("cannot rewrite the mode in %s; set mode = %q there", policy.File, mode)
	}
	if err := replaceFile(policy.File, settled); err != nil {
		return err
	}
	fmt.Fprintf(out, "Wrote mode = %q to %s.\n", mode, policy.File)
	return nil
}

var autoMode = regexp.MustCompile(`(?m)^([ \t]*mode[ \t]*=[ \t]*)["']auto["']`)

func withMode(text string, mode policy.Mode) string {
	if autoMode.MatchString(text) {
		return autoMode.ReplaceAllString(text, fmt.Sprintf("${1}%q", mode))
	}
	return fmt.Sprintf("mode = %q\n%s", mode, text)
}

func replaceFile(path, text string) error { return durable.Replace(path, []byte(text), 0o644) }
