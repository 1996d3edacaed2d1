// Package slurm finds a node's jobs and moves processes into them, by talking to each job's
// slurmstepd. It links no Slurm library, and needs no slurmctld for that.
package slurm

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	maxConfSize  = 16 << 20
	maxConfFiles = 1000
)

// record is one line of a Slurm configuration file.
type record struct {
	first  string // the key that the line starts with
	values map[string]string
}

// conf is a configuration file with what it includes. Keys are in lower case.
type conf []record

// value returns the last value of a key that is not a node's or a partition's.
func (c conf) value(key string) string {
	for _, r := range slices.Backward(c) {
		if value, ok := r.values[key]; ok && r.first != "nodename" && r.first != "partitionname" {
			return value
		}
	}
	return ""
}

// confReader follows Include lines.
type confReader struct {
	dir       string // of slurm.conf, which relative names start from
	cluster   string
	records   conf
	reading   []string
	filesLeft int
}

func readConf(path, cluster string) (conf, error) {
	r := confReader{dir: filepath.Dir(path), cluster: cluster, filesLeft: maxConfFiles}
	err := r.read(path)
	return r.records, err
}

var (
	includeLine = regexp.MustCompile(`^(?i)\s*include\s+(\S+)\s*$`)
	keyValue    = regexp.MustCompile(`([\w.]+)\s*[-+*/]?=\s*(?:"([^"]*)"|(\S*))`)
)

func (r *confReader) read(path string) error {
	if slices.Contains(r.reading, path) {
		return fmt.Errorf("%s includes itself", path)
	}
	if r.filesLeft--; r.filesLeft < 0 {
		return fmt.Errorf("%s: more than %d files are included", path, maxConfFiles)
	}
	r.reading = append(r.reading, path)
	defer func() { r.reading = r.reading[:len(r.reading)-1] }()

	text, err := readLimited(path)
	if err != nil {
		return err
	}
	for _, line := range logicalLines(text) {
		if include := includeLine.FindStringSubmatch(line); include != nil {
			name := strings.ReplaceAll(include[1], "%c", r.cluster)
			if !filepath.IsAbs(name) {
				name = filepath.Join(r.dir, name)
			}
			if err := r.read(name); err != nil {
				return err
			}
		} else if pairs := keyValue.FindAllStringSubmatch(line, -1); pairs != nil {
			r.add(pairs)
		}
	}
	return nil
}

// add takes every key, known or not: judging the file is slurmd's business.
func (r *confReader) add(pairs [][]string) {
	line := record{first: strings.ToLower(pairs[0][1]), values: map[string]string{}}
	for _, pair := range pairs {
		line.values[strings.ToLower(pair[1])] = pair[2] + pair[3]
	}
	if cluster, ok := line.values["clustername"]; ok {
		r.cluster = strings.ToLower(cluster)
	}
	r.records = append(r.records, line)
}

func readLimited(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxConfSize+1))
	if len(text) > maxConfSize {
		return "", fmt.Errorf("%s is over the limit of %d MiB", path, maxConfSize>>20)
	}
	return strings.TrimPrefix(string(text), "\ufeff"), err
}

var comment = regexp.MustCompile(`(^|[^\\])#.*`)

// logicalLines strips comments, and then joins each line that ends in a backslash to the next.
func logicalLines(text string) (lines []string) {
	var joined strings.Builder
	for line := range strings.Lines(text + "\n\n") {
		if strings.Contains(line, "#") {
			line = strings.ReplaceAll(comment.ReplaceAllString(line, "$1"), `\#`, "#")
		}
		line, continues := strings.CutSuffix(strings.TrimRight(line, " \t\r\n"), `\`)
		joined.WriteString(line)
		if !continues {
			lines = append(lines, joined.String())
			joined.Reset()
		}
	}
	return lines
}
