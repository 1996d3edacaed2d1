// Package slurm finds a node's jobs and moves processes into them, by talking to each job's
// slurmstepd. It links no Slurm library, and needs no slurmctld for that.
package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// The limits hold for a file together with all that it includes.
const (
	maxConfSize  = 16 << 20
	maxConfFiles = 1000
)

const maxGRESFiles = 1024

// record is one line of a Slurm configuration file.
type record struct {
	api.Source
	first               string // the key that the line starts with
	values              map[string]string
	nodes, hosts, files []string // its lists, written out
}

func (r record) isGlobal() bool { return r.first != "nodename" && r.first != "partitionname" }

// Conf is a configuration file with what it includes.
type Conf struct {
	Path    string
	copied  bool
	records []record // their keys are in lower case
	files   []stamp  // each as it was just before it was read
}

// Setting is a key's value, and where it is set. For a key that is not set, that is the file alone.
type Setting struct {
	api.Source
	Key, Value string
}

// Lists reports whether a comma-separated value has one of the words, in any case.
func (s Setting) Lists(words ...string) bool { return listsAny(s.Value, words...) }

// Settings yields all that is not a node's or a partition's, the last line first.
func (c Conf) Settings(yield func(Setting) bool) {
	for _, r := range slices.Backward(c.records) {
		if !r.isGlobal() {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(r.values)) {
			if !yield(Setting{r.Source, key, r.values[key]}) {
				return
			}
		}
	}
}

// Get returns a key's last value.
func (c Conf) Get(key string) Setting {
	key = strings.ToLower(key)
	for _, r := range slices.Backward(c.records) {
		if value, set := r.values[key]; set && r.isGlobal() {
			return Setting{r.Source, key, value}
		}
	}
	return Setting{Source: api.Source{File: c.Path}}
}

// Beside reads another of Slurm's files, such as gres.conf. One that is absent is empty.
func (c Conf) Beside(name string) (Conf, error) {
	path := filepath.Join(filepath.Dir(c.Path), name)
	if absent := stampOf(path); absent.inode == 0 {
		return Conf{Path: path, files: []stamp{absent}}, nil
	}
	return readConf(Conf{Path: path, copied: c.copied}, strings.ToLower(c.Get("clustername").Value))
}

// ReadCopy reads a slurm.conf that may have been copied from another machine. What it includes
// by a full path is looked for beside it first.
func ReadCopy(path string) (Conf, error) { return readConf(Conf{Path: path, copied: true}, "") }

// confReader follows Include lines.
type confReader struct {
	Conf
	cluster                         string
	reading                         []string
	filesLeft, bytesLeft, namesLeft int
}

func readConf(conf Conf, cluster string) (Conf, error) {
	r := confReader{
		Conf: conf, cluster: cluster, filesLeft: maxConfFiles, bytesLeft: maxConfSize, namesLeft: 4 * maxHosts,
	}
	err := r.read(conf.Path)
	return r.Conf, err
}

var (
	includeLine = regexp.MustCompile(`^(?i)\s*include\s+"?([^\s"]+)"?\s*$`)
	keyValue    = regexp.MustCompile(`([\w.]+)\s*[-+*/]?=\s*(?:"([^"]*)"|(\S*))`)
)

func (r *confReader) read(path string) error {
	r.reading = append(r.reading, filepath.Clean(path))
	defer func() { r.reading = r.reading[:len(r.reading)-1] }()
	r.files = append(r.files, stampOf(path))
	text, err := r.readLimited(path)
	if err != nil {
		return err
	}
	if r.copied && !strings.Contains(text, "\n") && strings.Contains(strings.TrimSpace(text), "\r") {
		return fmt.Errorf("%s ends its lines with carriage returns alone, so Slurm reads it as one line; "+
			"save it with Unix line endings", path)
	}
	for number, line := range logicalLines(text) {
		at := api.Source{File: path, Line: number}
		if r.copied && strings.Contains(line, "\u00a0") { // a running slurmd has accepted its own file
			err = fmt.Errorf("%s: the line has a no-break space, as pasted from a web page, "+
				"which Slurm does not read as a space; type it again", at)
		} else if include := includeLine.FindStringSubmatch(line); include != nil {
			err = r.include(strings.ReplaceAll(include[1], "%c", r.cluster), at)
		} else if pairs := keyValue.FindAllStringSubmatch(line, -1); pairs != nil {
			err = r.add(pairs, at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *confReader) include(name string, at api.Source) error {
	dir := filepath.Dir(r.Path)
	if beside := filepath.Join(dir, filepath.Base(name)); !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	} else if r.copied && exists(beside) && !slices.Contains(r.reading, beside) {
		name = beside
	}
	switch r.filesLeft--; {
	case slices.Contains(r.reading, filepath.Clean(name)):
		return fmt.Errorf("%s: %s includes itself; remove that line", at, name)
	case r.filesLeft < 0:
		return fmt.Errorf("%s: more than %d files are included", at, maxConfFiles)
	case !exists(name):
		return fmt.Errorf("%s: the included file %.200q does not exist", at, name)
	}
	return r.read(name)
}

// add takes every key, known or not: judging the file is slurmd's business.
func (r *confReader) add(pairs [][]string, at api.Source) error {
	line := record{Source: at, first: strings.ToLower(pairs[0][1]), values: map[string]string{}}
	for _, pair := range pairs {
		line.values[strings.ToLower(pair[1])] = pair[2] + pair[3]
	}
	if cluster, ok := line.values["clustername"]; ok {
		r.cluster = strings.ToLower(cluster)
	}
	var nodesErr, hostsErr, filesErr error
	line.nodes, nodesErr = expand(line.values["nodename"])
	line.hosts, hostsErr = expand(line.values["nodehostname"])
	line.files, filesErr = expand(cmp.Or(line.values["file"], line.values["files"], line.values["multiplefiles"]))
	if err := errors.Join(nodesErr, hostsErr, filesErr); err != nil {
		return fmt.Errorf("%s: %w", at, err)
	}
	if len(line.files) > maxGRESFiles {
		return fmt.Errorf("%s: the line lists more than %d files, which is Slurm's limit", at, maxGRESFiles)
	}
	if r.namesLeft -= len(line.nodes) + len(line.hosts) + len(line.files); r.namesLeft < 0 {
		return fmt.Errorf("%s: the lists up to here have more than %d names in all", at, 4*maxHosts)
	}
	r.records = append(r.records, line)
	return nil
}

func (r *confReader) readLimited(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a stray FIFO must not hang a login
	if err != nil {
		return "", err
	}
	defer file.Close()
	decoded := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, int64(r.bytesLeft)+1))
	if r.bytesLeft -= len(text); r.bytesLeft < 0 {
		return "", fmt.Errorf("%s takes the configuration over the limit of %d MiB", path, maxConfSize>>20)
	}
	return string(text), err
}

var comment = regexp.MustCompile(`(^|[^\\])#.*`)

// logicalLines strips comments, joins each line that ends in a backslash to the next, and numbers each by its first.
func logicalLines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		var joined strings.Builder
		number, first := 0, 1
		for line := range strings.Lines(text + "\n\n") {
			if number++; strings.Contains(line, "#") {
				line = strings.ReplaceAll(comment.ReplaceAllString(line, "$1"), `\#`, "#")
			}
			line, continues := strings.CutSuffix(strings.TrimRight(line, " \t\r\n"), `\`)
			if joined.WriteString(line); continues {
				continue
			}
			if joined.Len() > 0 && !yield(first, joined.String()) {
				return
			}
			joined.Reset()
			first = number + 1
		}
	}
}
