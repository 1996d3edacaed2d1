package slurm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

type files map[string]string

// load reads the files on a host called host2.example.org.
func (f files) load(t *testing.T) (*Node, error) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range f {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return loadNode(filepath.Join(dir, "slurm.conf"), "", "host2.example.org")
}

func TestSpoolDirIsFoundHoweverItIsWritten(t *testing.T) {
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"the default":                 {files{"slurm.conf": ""}, "/var/spool/slurmd"},
		"case, spaces, quotes, CRLF":  {files{"slurm.conf": "\ufeffslurmdSPOOLdir = \"/a b\" # c\r\n"}, "/a b"},
		"the last value":              {files{"slurm.conf": "SlurmdSpoolDir=/a\nSlurmdSpoolDir=/b\n#SlurmdSpoolDir=/c"}, "/b"},
		"an escaped hash":             {files{"slurm.conf": `SlurmdSpoolDir=/a\#b`}, "/a#b"},
		"a comment after a backslash": {files{"slurm.conf": "SlurmdSpoolDir=/a\\ # c\n/b"}, "/a/b"},
		"an include with the cluster": {files{"slurm.conf": "ClusterName=Lab\ninclude %c.conf", "lab.conf": "SlurmdSpoolDir=/a"}, "/a"},
		"a node named by its host":    {files{"slurm.conf": "SlurmdSpoolDir=/%n/%h\nNodeName=gpu[08-10] NodeHostname=host[1-3]"}, "/gpu09/host2"},
		"a node with the full name":   {files{"slurm.conf": "SlurmdSpoolDir=/%n\nNodeName=host2.example.org"}, "/host2.example.org"},
		"localhost":                   {files{"slurm.conf": "SlurmdSpoolDir=/%n\nNodeName=localhost"}, "/localhost"},
		"a dynamic node":              {files{"slurm.conf": "SlurmdSpoolDir=/%n\nNodeName=other"}, "/host2"},
	} {
		if node, err := c.files.load(t); err != nil || node.spoolDir != c.want {
			t.Errorf("%s: got %+v, %v", name, node, err)
		}
	}
}

func TestConfigurationPastItsLimitsIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"Include slurm.conf":                    "includes itself",
		"Include absent.conf":                   "slurm.conf:1: there is no such file",
		"NodeName=n[0-4000000000]":              "more than 131072 hosts",
		"NodeName=a[0-999]b[0-999]":             "more than 131072 hosts",
		"NodeName=n[3-1]":                       `"3-1" is not a range`,
		"NodeName=n[1-3":                        "a [ has no ]",
		"NodeName=n" + strings.Repeat("[1]", 9): "more than 8 ranges",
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

func TestCheckGRES(t *testing.T) {
	var inventory gpu.Inventory
	for minor := range uint32(3) {
		inventory.Cards = append(inventory.Cards, gpu.Card{GPU: api.GPU{Device: api.Device{Major: 195, Minor: minor}, Managed: minor < 2}})
	}
	const two = "GresTypes=gpu\nNodeName=host[1-2] Gres=gpu:2"
	for name, c := range map[string]struct{ slurm, gres, problem string }{
		"a range of files":           {two, "Name=gpu File=/dev/nvidia[0-1]", ""},
		"typed lines, with defaults": {"GresTypes=mps,gpu\nNodeName=DEFAULT Gres=gpu:a:1(S:0,1),gpu:b,mps:9\nNodeName=host2", "Name=gpu Type=a File=/dev/nvidia0\nname=GPU type=b file=/dev/nvidia1", ""},
		"MultipleFiles":              {two, "Name=gpu MultipleFiles=/dev/nvidia0,/dev/dri/card0\nName=gpu MultipleFiles=/dev/nvidia1,/dev/dri/card1", ""},
		"AutoDetect":                 {"GresTypes=gpu\nNodeName=host2 Gres=gpu:3", "AutoDetect=nvml", ""},
		"AutoDetect, too few":        {two, "AutoDetect=nvml", "only 2 of its 3 GPUs"},
		"AutoDetect off here":        {two, "AutoDetect=nvml\nNodeName=host2 AutoDetect=off", "does not list /dev/nvidia0"},
		"a file is missing":          {two, "Name=gpu File=/dev/nvidia[0,2]", "does not list /dev/nvidia1"},
		"another node's line":        {two, "NodeName=host1 Name=gpu File=/dev/nvidia[0-1]", "does not list /dev/nvidia0"},
		"mps alone":                  {two, "Name=mps Count=2 File=/dev/nvidia[0-1]", "does not list"},
		"a count without files":      {two, "Name=gpu Count=2", "does not list"},
		"more files than the count":  {"GresTypes=gpu\nNodeName=host2 Gres=gpu:1", "Name=gpu File=/dev/nvidia[0-1]", "only 1 of its 2 GPUs"},
		"no GresTypes":               {"NodeName=host2 Gres=gpu:2", "Name=gpu File=/dev/nvidia[0-1]", "GresTypes=gpu"},
	} {
		node, err := files{"slurm.conf": c.slurm, "gres.conf": c.gres}.load(t)
		if err != nil {
			t.Fatal(err)
		}
		if err := node.CheckGRES(inventory); (err == nil) != (c.problem == "") || err != nil && !strings.Contains(err.Error(), c.problem) {
			t.Errorf("%s: got %v, want %q", name, err, c.problem)
		}
		if err := node.CheckGRES(gpu.Inventory{}); err != nil {
			t.Errorf("%s, on a node without GPUs: %v", name, err)
		}
	}
}

func FuzzExpand(f *testing.F) {
	f.Add("a[08-10,7],b")
	f.Fuzz(func(t *testing.T, list string) {
		if names, _ := expand(list); len(names) > maxHosts {
			t.Errorf("%d names", len(names))
		}
	})
}
