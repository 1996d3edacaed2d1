// Package pamconf reads PAM's stacks as libpam does, and finds what in them would skip a line.
package pamconf

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// Dir is where the admin's stacks are.
const Dir = "/etc/pam.d"

// dirs are searched in this order. The later ones are the distribution's.
var dirs = []string{Dir, "/usr/lib/pam.d", "/usr/etc/pam.d"}

const maxFiles = 256 // that one stack includes

// Kind is the part of a login that a stack is for.
type Kind string

// The kinds that matter here.
const (
	Account Kind = "account"
	Session Kind = "session"
)

// Line is one step of a stack.
type Line struct {
	api.Source
	Text    string // with its continuations joined, and without its comment
	Control string // a word, or what was between the brackets
	Module  string // without its directory
	Args    []string
	Sub     Stack // of a substack, which counts as one step
	Last    int   // the number of its last line in the file, which is past Line if it has continuations
	// EditIn is the file to change it in: File, or the one in Dir that would take the place of the distribution's.
	EditIn string
}

// Stack is the steps of one kind, with the included ones in their places.
type Stack []Line

// Read returns a service's stack from the root of a file system.
func Read(root fs.FS, service string, kind Kind) (Stack, error) {
	r := reader{root: root, kind: kind, filesLeft: maxFiles}
	return r.read(service, nil)
}

// Names returns the names of all services, and of the files that they include from beside them.
func Names(root fs.FS) (names []string) {
	for _, dir := range dirs {
		entries, _ := fs.ReadDir(root, dir[1:]) // few systems have them all
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

type reader struct {
	root      fs.FS
	kind      Kind
	filesLeft int
}

// Open returns the file that libpam reads for a service or an include.
func Open(root fs.FS, name string) (file string, text []byte, err error) {
	for _, dir := range dirs {
		if file = name; !path.IsAbs(name) {
			file = path.Join(dir, name)
		}
		if text, err = fs.ReadFile(root, path.Clean(file)[1:]); !errors.Is(err, fs.ErrNotExist) {
			return file, text, err
		}
	}
	return "", nil, fmt.Errorf("%s has no file %.80q: %w", Dir, name, fs.ErrNotExist)
}

var field = regexp.MustCompile(`\[(?:\\\]|[^\]])*\]|\S+`)

func (r *reader) read(name string, including []string) (stack Stack, _ error) {
	file, text, err := Open(r.root, name)
	if r.filesLeft--; err == nil && (slices.Contains(including, file) || r.filesLeft < 0) {
		err = fmt.Errorf("%s includes itself, or the stack includes more than %d files", file, maxFiles)
	}
	if err != nil {
		return nil, err
	}
	for _, line := range logicalLines(file, string(text)) {
		fields := field.FindAllString(line.Text, -1)
		for i, f := range fields {
			if len(f) > 1 && f[0] == '[' && f[len(f)-1] == ']' {
				fields[i] = f[1 : len(f)-1]
			}
		}
		if fields[0] == "@include" { // Debian's, for every kind at once
			fields = append([]string{string(r.kind), "include"}, fields[1:]...)
		}
		if !strings.EqualFold(strings.TrimPrefix(fields[0], "-"), string(r.kind)) {
			continue
		}
		if len(fields) < 3 {
			return nil, fmt.Errorf("%s: the line names no module", line.Source)
		}
		line.Control, line.Module, line.Args = strings.ToLower(fields[1]), path.Base(fields[2]), fields[3:]
		if line.EditIn = path.Clean(name); !path.IsAbs(name) {
			line.EditIn = path.Join(Dir, name)
		}
		if line.Control == "include" || line.Control == "substack" {
			if line.Sub, err = r.read(fields[2], append(including, file)); err != nil {
				// Not wrapped: the service itself is there.
				return nil, fmt.Errorf("%s: %s", line.Source, err.Error())
			}
		}
		if line.Control == "include" {
			stack = append(stack, line.Sub...)
		} else {
			stack = append(stack, line)
		}
	}
	return stack, nil
}

func logicalLines(file, text string) (lines []Line) {
	var next Line
	for i, raw := range strings.Split(text+"\n", "\n") {
		if next.Text == "" {
			next.Source = api.Source{File: file, Line: i + 1}
		}
		code, _, commented := strings.Cut(raw, "#")
		code, continues := strings.CutSuffix(strings.TrimSpace(code), `\`)
		if next.Text = strings.TrimSpace(next.Text + " " + code); next.Text != "" && (!continues || commented) {
			next.Last = i + 1
			lines, next = append(lines, next), Line{}
		}
	}
	return lines
}

// Index returns the last step that runs a module, or -1.
func (s Stack) Index(module string) int {
	for i, line := range slices.Backward(s) {
		if line.Module == module || line.Sub.Index(module) >= 0 {
			return i
		}
	}
	return -1
}

// Lines returns the steps that run a module, those of substacks among them.
func (s Stack) Lines() (lines []Line) {
	for _, line := range s {
		if line.Control == "substack" {
			lines = append(lines, line.Sub.Lines()...)
		} else {
			lines = append(lines, line)
		}
	}
	return lines
}

// Option returns the value of a line's last "name=value".
func (l Line) Option(name string) (value string) {
	for _, arg := range l.Args {
		if key, text, _ := strings.Cut(arg, "="); strings.EqualFold(key, name) {
			value = text
		}
	}
	return value
}

// Skipping returns the earlier steps that can let a login past step i, or past the stack's end, without running it.
func (s Stack) Skipping(i int) (steps []int) {
	for from, line := range s[:i] {
		if line.skips(i - from) {
			steps = append(steps, from)
		}
	}
	return steps
}

func (l Line) skips(ahead int) bool {
	for result, action := range l.actions() {
		if result != expired && (action == Done || action.jump() >= ahead) {
			return true
		}
	}
	return false
}
