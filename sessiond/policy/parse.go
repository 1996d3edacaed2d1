package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileSize = 256 << 10
	maxProblems = 20
)

// Load reads a policy file. An absent file is the default policy.
func Load(path string) (Policy, error) {
	text, err := Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Default(), nil
	}
	if err != nil {
		return Policy{}, err
	}
	return Parse(path, text)
}

// Read returns a policy file as UTF-8 without a byte-order mark.
func Read(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a stray FIFO must not hang the daemon
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoded := transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, maxFileSize+1))
	if err == nil && len(text) > maxFileSize {
		err = fmt.Errorf("%s is over the limit of %d KiB. If it lists many users, put them in a group and list that",
			path, maxFileSize>>10)
	}
	return text, err
}

// Parse reads the text of a policy file. Its error has a line for each problem, starting "name:line:".
func Parse(name string, text []byte) (Policy, error) {
	if err := toml.Unmarshal(text, new(map[string]any)); err != nil {
		return Policy{}, syntaxError(name, text, err)
	}
	policy := Default()
	r := reader{name: name, policy: &policy, settings: policy.settings()}
	r.parser.Reset(text)
	section := ""
	for r.parser.NextExpression() && len(r.problems) < maxProblems {
		if node := r.parser.Expression(); node.Kind == unstable.KeyValue {
			r.keyValue(section, node)
		} else {
			section = r.section(node)
		}
	}
	if err := errors.Join(r.problems...); err != nil {
		return Policy{}, err
	}
	return policy, nil
}

func syntaxError(name string, text []byte, err error) error {
	syntax, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return fmt.Errorf("%s: %w", name, err)
	}
	row, _ := syntax.Position()
	lines := bytes.Split(text, []byte("\n"))
	line := bytes.TrimSpace(lines[min(row, len(lines))-1])
	line = bytes.ReplaceAll(line, []byte("\u00a0"), []byte("<no-break space>")) // as pasted from a web page
	return fmt.Errorf(`%s:%d: cannot read %#.80q: %s. Each key may appear only once, `+
		`and must look like key = "word", key = ["a", "b"] or key = true`,
		name, row, line, strings.TrimPrefix(err.Error(), "toml: "))
}

// reader walks a file of valid TOML itself, since the decoder cannot give the line of a bad value.
type reader struct {
	name     string
	parser   unstable.Parser
	policy   *Policy
	settings map[string]setting
	problems []error
}

// section returns the prefix of the keys under a header.
func (r *reader) section(header *unstable.Node) string {
	name, line := r.key(header)
	sections := []string{servicesSection}
	for key := range r.settings {
		if section, _, ok := strings.Cut(key, "."); ok {
			sections = append(sections, section)
		}
	}
	if !slices.Contains(sections, name) && !overrideSection.MatchString(name) || header.Kind != unstable.Table {
		meant := nearest(name, sections)
		parts := strings.SplitN(name, ".", 3)
		if len(parts) > 1 && strings.HasPrefix(strings.ToLower(name), "booking") {
			meant = "booking." + nearest(parts[len(parts)-2], []string{"groups", "users"}) + "." + parts[len(parts)-1]
		}
		if strings.HasPrefix(name, servicesSection+".") {
			meant = servicesSection
		}
		r.problem(line, "unknown section %.80q; did you mean [%s]?", name, meant)
		name = meant
	}
	return name + "."
}

func (r *reader) keyValue(prefix string, node *unstable.Node) {
	key, line := r.key(node)
	key = prefix + key
	set, known := r.settings[key]
	if !known && node.Value().Kind != unstable.InlineTable {
		if set = r.policy.overrideSetting(key); set == nil {
			set = r.policy.serviceSetting(key)
		}
	}
	switch {
	case set != nil:
		if err := set(node.Value()); err != nil {
			r.problem(line, "%s: %w", key, err)
		}
	case node.Value().Kind == unstable.InlineTable:
		for children := node.Value().Children(); children.Next(); {
			r.keyValue(key+".", children.Node())
		}
	case overrideSection.MatchString(key):
		r.problem(line, "%.80s: put this limit in a section that names the user or group, "+
			"such as [booking.groups.students]", key)
	default:
		r.problem(line, "unknown key %.80q; did you mean %s?", key, r.nearestKey(key))
	}
}

func (r *reader) key(node *unstable.Node) (key string, line int) {
	var parts []string
	for it := node.Key(); it.Next(); {
		parts = append(parts, string(it.Node().Data))
		line = r.parser.Shape(it.Node().Raw).Start.Line
	}
	return strings.Join(parts, "."), line
}

// nearestKey goes by the last part of the key, since a key is often put under the wrong section.
func (r *reader) nearestKey(key string) string {
	places := map[string]string{}
	for known := range r.settings {
		if section, name, ok := strings.Cut(known, "."); ok {
			places[name] = "under [" + section + "]"
		} else {
			places[known] = "above the first section"
		}
	}
	name := nearest(key[strings.LastIndex(key, ".")+1:], slices.Collect(maps.Keys(places)))
	return fmt.Sprintf("%q, %s", name, places[name])
}

func (r *reader) problem(line int, format string, args ...any) {
	r.problems = append(r.problems, fmt.Errorf("%s:%d: %w", r.name, line, fmt.Errorf(format, args...)))
}

func nearest[T ~string](word string, valid []T) T {
	word = strings.ToLower(word[:min(len(word), 80)])
	return slices.MinFunc(slices.Sorted(slices.Values(valid)), func(a, b T) int {
		return levenshtein.ComputeDistance(word, string(a)) - levenshtein.ComputeDistance(word, string(b))
	})
}
