package spool

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const (
	maxFile = 16 << 20
	maxLine = 128<<10 - 1 // the kernel's limit on one argument
)

// ReadSweep returns the commands in a file that has one on each line. It leaves out blank lines and comments.
func ReadSweep(file io.Reader) (commands []string, _ error) {
	raw, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if err != nil {
		return nil, err
	} else if len(raw) > maxFile {
		return nil, fmt.Errorf("it is over the limit of %d MiB; split it", maxFile>>20)
	}
	// A byte order mark is obeyed. Without one, the bytes stay as they are.
	if raw, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), raw); err != nil {
		return nil, err
	}
	if bytes.IndexByte(raw, 0) >= 0 {
		return nil, errors.New("it is not a text file; save it as UTF-8")
	}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(raw)), "\n") {
		line = strings.TrimSpace(line)
		switch backslashes := len(line) - len(strings.TrimRight(line, `\`)); {
		case line == "" || line[0] == '#':
		case len(line) > maxLine:
			return nil, fmt.Errorf("line %d is over the limit of 128 KiB; put it in a script", i+1)
		case backslashes%2 == 1:
			return nil, fmt.Errorf("line %d ends in a backslash, but each line is a run of its own; join the lines",
				i+1)
		default:
			commands = append(commands, line)
		}
	}
	switch {
	case commands == nil:
		return nil, errors.New("it has no commands; write one command on each line")
	case len(commands) > api.MaxSweep:
		return nil, fmt.Errorf("it has %d commands, and the limit is %d; split it", len(commands), api.MaxSweep)
	}
	return commands, nil
}
