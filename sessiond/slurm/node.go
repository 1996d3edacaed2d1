package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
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

// Node is this machine as Slurm's configuration describes it.
type Node struct {
	confPath string
	conf     conf
	name     string
	named    bool              // by the admin, so other nodes' sockets may share the spool directory
	line     map[string]string // its NodeName line with the defaults; nil for a dynamic node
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
	conf, err := readConf(path, "")
	if err != nil {
		return nil, err
	}
	short, _, _ := strings.Cut(hostname, ".")
	n := &Node{confPath: path, conf: conf, name: cmp.Or(name, short), named: name != ""}
	host := short
	// slurmd tries these in this order.
	for _, candidate := range []string{short, hostname, "localhost"} {
		found, err := n.findLine(func(node, host string) bool { return node == name || !n.named && host == candidate })
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if found != "" {
			host = found
			break
		}
	}
	n.spoolDir = strings.NewReplacer("%n", n.name, "%h", host).Replace(cmp.Or(conf.value("slurmdspooldir"), "/var/spool/slurmd"))
	return n, nil
}

// findLine takes the name and the line of the first node that matches, and returns its host name.
func (n *Node) findLine(matches func(node, host string) bool) (string, error) {
	defaults := map[string]string{}
	for _, r := range n.conf {
		if r.first != "nodename" {
			continue
		}
		if strings.EqualFold(r.values["nodename"], "default") {
			maps.Copy(defaults, r.values)
			continue
		}
		nodes, nodesErr := expand(r.values["nodename"])
		hosts, hostsErr := expand(r.values["nodehostname"])
		if err := errors.Join(nodesErr, hostsErr); err != nil {
			return "", err
		}
		for i, node := range nodes {
			host := node
			if len(hosts) > 0 {
				host = hosts[min(i, len(hosts)-1)]
			}
			if matches(node, host) {
				maps.Copy(defaults, r.values)
				n.name, n.line = node, defaults
				return host, nil
			}
		}
	}
	return "", nil
}

// HasExternSteps reports whether jobs get the step that logins are adopted into.
func (n *Node) HasExternSteps() bool {
	return listsAny(n.conf.value("prologflags"), "contain", "x11", "runinjob")
}

// listsAny reports whether a comma-separated value has one of the words, in any case.
func listsAny(value string, words ...string) bool {
	return slices.ContainsFunc(strings.Split(strings.ToLower(value), ","), func(word string) bool { return slices.Contains(words, word) })
}
