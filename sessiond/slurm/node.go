package slurm

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// ErrNotConfigured means that this machine has no slurm.conf.
var ErrNotConfigured = errors.New("no slurm.conf was found; if it is not in " + confPaths[0] +
	", set slurm.config in the policy")

// Node is a machine as Slurm's configuration and its slurmd's arguments describe it.
type Node struct {
	Conf      Conf
	Name      string
	named     bool // by the admin, so other nodes' sockets may share the spool directory
	unnamed   bool // its slurmd has a name that no file or argument shows, but its jobs' sockets do
	host      string
	gres      Setting // of its NodeName line, the defaults or slurmd's --conf; it has no file if none of them is known
	future    bool
	features  string
	spoolDirs []string
	spools    *spoolCache

	slurmd           slurmd
	others           []string // the nodes of the other slurmds on this machine
	gresConf         GRES
	confErr, gresErr error
	record           gresRecord
}

// LoadNode reads Slurm's configuration alone; a Tracker also asks what is running. An empty path or name is worked out.
func LoadNode(path, name string) (*Node, error) {
	hostname, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	var none slurmd
	n := none.node(none.findConf(path), name, hostname)
	if n.confErr != nil {
		return nil, n.confErr
	}
	return n, nil
}

// node reads the files of this slurmd, and finds its node in them.
func (d slurmd) node(path, name, hostname string) *Node {
	conf, err := Conf{}, ErrNotConfigured
	if path != "" {
		conf, err = readConf(Conf{Path: path}, "")
	}
	short, _, _ := strings.Cut(hostname, ".")
	wanted := cmp.Or(name, d.nodeName)
	n, listed := conf.findNode(wanted, short, hostname)
	if !listed || d.dynamic || d.future {
		n = Node{Conf: conf, Name: cmp.Or(wanted, short), host: short}
	}
	if d.dynamic {
		n.gres = Setting{Source: api.Source{File: dynamicSource}, Key: "gres"}
		for _, pair := range keyValue.FindAllStringSubmatch(d.dynamicConf, -1) {
			if strings.EqualFold(pair[1], "gres") {
				n.gres.Value = pair[2] + pair[3]
			}
		}
	}
	n.slurmd, n.named, n.confErr = d, name != "", err
	// Beside -F, slurmd may have found its node by an alias of the host.
	n.unnamed = d.future || d.pid != 0 && !listed && !d.dynamic
	if err == nil {
		n.gresConf, n.gresErr = conf.GRES()
	}
	spoolDir := cmp.Or(conf.Get("slurmdspooldir").Value, "/var/spool/slurmd")
	n.spoolDirs = []string{filepath.Clean(strings.NewReplacer("%n", n.Name, "%h", n.host).Replace(spoolDir))}
	return &n
}

// dynamicSource stands for the file of a dynamic node's Gres=, which is in none.
const dynamicSource = "slurmd --conf"

// findNode returns the node with a name, or else that of the host.
func (c Conf) findNode(name, short, hostname string) (Node, bool) {
	for _, host := range []string{short, hostname, "localhost"} { // slurmd tries these in this order
		for listed := range c.Nodes {
			if listed.Name == name || name == "" && listed.host == host {
				return listed, true
			}
		}
	}
	return Node{}, false
}

// candidates are the nodes that this one may be. For "slurmd -F" the controller picks one of several.
func (n *Node) candidates() (nodes []*Node) {
	if !n.unnamed {
		return []*Node{n}
	}
	for listed := range n.Conf.Nodes {
		if listed.Name == n.Name && listed.future == n.slurmd.future {
			return []*Node{&listed}
		}
		fits := n.slurmd.feature == "" || listsAny(listed.features, strings.ToLower(n.slurmd.feature))
		if n.slurmd.future && listed.future && fits {
			nodes = append(nodes, &listed)
		}
	}
	return nodes
}

// ConfErr is why Conf is not what the node's slurmd reads. Only a Tracker returns such a node.
func (n *Node) ConfErr() error { return n.confErr }

// Nodes yields the nodes that slurm.conf lists.
func (c Conf) Nodes(yield func(Node) bool) {
	defaults := map[string]string{}
	for _, r := range c.records {
		if r.first != "nodename" {
			continue
		}
		if strings.EqualFold(r.values["nodename"], "default") {
			maps.Copy(defaults, r.values)
			continue
		}
		get := func(key string) string {
			if value, set := r.values[key]; set {
				return value
			}
			return defaults[key]
		}
		for i, name := range r.nodes {
			n := Node{Conf: c, Name: name, host: name, gres: Setting{r.Source, "gres", get("gres")}}
			n.future, n.features = strings.EqualFold(get("state"), "future"), cmp.Or(get("features"), get("feature"))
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
func (n *Node) GPUs() (total int) {
	for _, wanted := range gpuCounts(n.gres.Value) {
		total += wanted.count
	}
	return total
}

// HasExternSteps reports whether jobs get the step that logins are adopted into.
func (c Conf) HasExternSteps() bool { return c.Get("prologflags").Lists("contain", "x11", "runinjob") }

// listsAny reports whether a comma-separated value has one of the words, in any case.
func listsAny(value string, words ...string) bool {
	return slices.ContainsFunc(strings.Split(strings.ToLower(value), ","), func(word string) bool {
		return slices.Contains(words, word)
	})
}
