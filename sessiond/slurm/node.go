package slurm

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// confPaths are searched as Slurm's own clients do: a local file comes before the configless cache.
var confPaths = []string{
	"/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/usr/local/etc/slurm.conf", "/run/slurm/conf/slurm.conf",
}

// ErrNotConfigured means that this machine has no slurm.conf.
var ErrNotConfigured = errors.New("no slurm.conf was found; if it is not in " + confPaths[0] + ", set slurm.config in the policy")

// Node is a machine as Slurm's configuration describes it.
type Node struct {
	Conf     Conf
	Name     string
	named    bool // by the admin, so other nodes' sockets may share the spool directory
	host     string
	gres     Setting // of its NodeName line or the defaults; it has no line for a dynamic node
	spoolDir string
}

// Installed reports whether this machine has a slurmd, and a configuration for it. A path that is given must be one.
func Installed(confPath string) bool {
	if confPath != "" {
		return true
	}
	_, pathErr := exec.LookPath("slurmd")
	hasDaemon := pathErr == nil || slices.ContainsFunc(slurmdFiles, exists)
	return hasDaemon && slices.ContainsFunc(confPaths, exists)
}

var slurmdFiles = []string{
	"/usr/sbin/slurmd", "/etc/systemd/system/slurmd.service", "/usr/lib/systemd/system/slurmd.service", "/usr/local/lib/systemd/system/slurmd.service",
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// LoadNode reads Slurm's configuration. An empty path or name is worked out.
func LoadNode(path, name string) (*Node, error) {
	if path == "" {
		i := slices.IndexFunc(confPaths, exists)
		if i < 0 {
			return nil, ErrNotConfigured
		}
		path = confPaths[i]
	}
	hostname, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	return loadNode(path, name, hostname)
}

func loadNode(path, name, hostname string) (*Node, error) {
	conf, err := readConf(Conf{Path: path}, "")
	if err != nil {
		return nil, err
	}
	short, _, _ := strings.Cut(hostname, ".")
	n := Node{Conf: conf, Name: cmp.Or(name, short), host: short}
	// slurmd tries these in this order.
search:
	for _, candidate := range []string{short, hostname, "localhost"} {
		for listed := range conf.Nodes {
			if listed.Name == name || name == "" && listed.host == candidate {
				n = listed
				break search
			}
		}
	}
	n.named = name != ""
	n.spoolDir = strings.NewReplacer("%n", n.Name, "%h", n.host).Replace(cmp.Or(conf.Get("slurmdspooldir").Value, "/var/spool/slurmd"))
	return &n, nil
}

// Nodes yields the nodes that slurm.conf lists.
func (c Conf) Nodes(yield func(Node) bool) {
	var defaultGRES string
	for _, r := range c.records {
		gres, set := r.values["gres"]
		if !set {
			gres = defaultGRES
		}
		switch {
		case r.first != "nodename":
			continue
		case strings.EqualFold(r.values["nodename"], "default"):
			defaultGRES = gres
			continue
		}
		for i, name := range r.nodes {
			n := Node{Conf: c, Name: name, host: name, gres: Setting{r.Source, "gres", gres}}
			if len(r.hosts) > 0 {
				n.host = r.hosts[min(i, len(r.hosts)-1)]
			}
			if !yield(n) {
				return
			}
		}
	}
}

// GPUs is how many slurm.conf gives the node.
func (n *Node) GPUs() int { return gpuCount(n.gres.Value) }

// HasExternSteps reports whether jobs get the step that logins are adopted into.
func (c Conf) HasExternSteps() bool { return c.Get("prologflags").Lists("contain", "x11", "runinjob") }

// listsAny reports whether a comma-separated value has one of the words, in any case.
func listsAny(value string, words ...string) bool {
	return slices.ContainsFunc(strings.Split(strings.ToLower(value), ","), func(word string) bool { return slices.Contains(words, word) })
}
