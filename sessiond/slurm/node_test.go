package slurm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type files map[string]string

// write returns the path of slurm.conf.
func (f files) write(t *testing.T, dir string) string {
	t.Helper()
	for name, text := range f {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "slurm.conf")
}

const hostname = "host2.example.org"

// load reads the files as a slurmd with these arguments would.
func (f files) load(t *testing.T, args ...string) (*Node, error) {
	t.Helper()
	node := slurmd{options: parseOptions(args, nil)}.node(f.write(t, t.TempDir()), "", hostname)
	return node, node.confErr
}

func TestSpoolDirIsFoundHoweverItIsWritten(t *testing.T) {
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"the default":                {files{"slurm.conf": ""}, "/var/spool/slurmd"},
		"case, spaces, quotes, CRLF": {files{"slurm.conf": "\ufeffslurmdSPOOLdir = \"/a b\" # c\r\n"}, "/a b"},
		"the last value": {
			files{"slurm.conf": "SlurmdSpoolDir=/a\nSlurmdSpoolDir=/b\n#SlurmdSpoolDir=/c"}, "/b",
		},
		"an escaped hash":             {files{"slurm.conf": `SlurmdSpoolDir=/a\#b`}, "/a#b"},
		"a comment after a backslash": {files{"slurm.conf": "SlurmdSpoolDir=/a\\ # c\n/b"}, "/a/b"},
		"an include with the cluster": {
			files{"slurm.conf": "ClusterName=Lab\ninclude %c.conf", "lab.conf": "SlurmdSpoolDir=/a"}, "/a",
		},
		"a node named by its host": {
			files{"slurm.conf": "SlurmdSpoolDir=/%n/%h\nNodeName=gpu[08-10] NodeHostname=host[1-3]"}, "/gpu09/host2",
		},
		"a node with the full name": {
			files{"slurm.conf": "SlurmdSpoolDir=/%n\nNodeName=host2.example.org"}, "/host2.example.org",
		},
		"localhost":      {files{"slurm.conf": "SlurmdSpoolDir=/%n\nNodeName=localhost"}, "/localhost"},
		"a dynamic node": {files{"slurm.conf": "SlurmdSpoolDir=/%n\nNodeName=other"}, "/host2"},
	} {
		if node, err := c.files.load(t); err != nil || node.spoolDirs[0] != c.want {
			t.Errorf("%s: got %+v, %v", name, node, err)
		}
	}
}

func TestConfigurationPastItsLimitsIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"Include slurm.conf":                             "includes itself",
		"Include absent.conf":                            "slurm.conf:1: the included file",
		"NodeName=n[0-4000000000]":                       "more than 131072 hosts",
		"NodeName=a[0-999]b[0-999]":                      "more than 131072 hosts",
		"NodeName=" + strings.Repeat("n", 255) + "[1-2]": "longer than 255 bytes",
		"File=/dev/n[0-1024]":                            "more than 1024 files",
		"NodeName=n[3-1]":                                `"3-1" is not a range`,
		"NodeName=n[1-3":                                 "a [ has no ]",
		"NodeName=n" + strings.Repeat("[1]", 9):          "more than 8 ranges",
	} {
		if _, err := (files{"slurm.conf": text}).load(t); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %s", text, err, want)
		}
	}
}

func TestExpand(t *testing.T) {
	const want = "a08 a09 a10 a7 b r1n1x r1n2x r2n1x r2n2x"
	if got, err := expand("a[08-10,7],b,r[1-2]n[1-2]x"); err != nil || strings.Join(got, " ") != want {
		t.Errorf("got %q, %v", got, err)
	}
}
