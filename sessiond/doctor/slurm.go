package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

// cluster is a Slurm configuration, and what is known of the machine that it is for.
type cluster struct {
	conf    slurm.Conf
	nodes   []slurm.Node
	version Version
	root    fs.FS // nil where the configuration is all there is
}

// ExamineSlurm checks a configuration alone, for one node or else for all. It fails if that cannot be read.
func ExamineSlurm(path string, version Version, node string) (Report, error) {
	conf, err := slurm.ReadCopy(path)
	if err != nil {
		return Report{}, err
	}
	c := cluster{conf: conf, version: version}
	for listed := range conf.Nodes {
		if node == "" || listed.Name == node {
			c.nodes = append(c.nodes, listed)
		}
	}
	if c.nodes == nil && node != "" {
		return Report{}, fmt.Errorf("%s has no NodeName=%.80s; name one of its nodes, or leave --node out to check all",
			path, api.Text(node))
	}
	if c.nodes == nil &&
		conf.Get("ClusterName").Line+conf.Get("SlurmctldHost").Line+conf.Get("ControlMachine").Line == 0 {
		return Report{}, fmt.Errorf("%s names no cluster, controller or node; give the path of a slurm.conf", path)
	}
	return run(c.checks(check{"slurm-gres", "", c.checkGRES})), nil
}

func (c cluster) checks(gres check) []check {
	return []check{
		{"slurm-contain", "jobs have an extern step for logins to join", c.checkContain},
		{"slurm-proctrack", "Slurm tracks jobs by cgroup", c.checkProctrack},
		{"slurm-task-plugin", "task/cgroup is among the task plugins", c.checkTaskPlugin},
		{"slurm-constrain-devices", "Slurm keeps each job to its own GPUs", c.checkConstrainDevices},
		gres,
		{"slurm-mps", "MPS does not close the GPUs to jobs", c.checkMPS},
		{"slurm-salloc", "salloc's shell runs in its job", c.checkSalloc},
		{"slurm-task-prolog", "the task prolog hides the GPUs from jobs that have none", c.checkTaskProlog},
		{"slurm-version", "gpu-sessiond supports this version of Slurm", c.checkVersion},
	}
}

// conflicts has the keys whose value is a list, each with the words that Slurm rejects beside the one that is advised.
var conflicts = map[string][]string{
	"PrologFlags": {"nohold"}, "TaskPlugin": {"task/none", "none"}, "LaunchParameters": nil,
}

// withWord is the value that adds a word to a setting, and keeps what can stay.
func withWord(setting slurm.Setting, key, word string) string {
	rejected, isList := conflicts[key]
	if !isList {
		return word
	}
	kept := slices.DeleteFunc(strings.Split(setting.Value, ","), func(old string) bool {
		return old == "" || strings.EqualFold(old, word) || slices.Contains(rejected, strings.ToLower(old))
	})
	return strings.Join(append(kept, word), ",")
}

// lacks is the finding for a setting that should list a word. If the key is not set, it looks for a misspelling.
func lacks(conf slurm.Conf, result Result, key, word, harm string) []Finding {
	setting := conf.Get(key)
	wanted := withWord(setting, key, word)
	if setting.Line != 0 {
		return found(result, setting.Source, fmt.Sprintf("set %s=%.200s", key, wanted),
			"%s=%.80s, so %s", key, setting.Value, harm)
	}
	for other := range conf.Settings {
		if len(other.Key) < 2*len(key) && levenshtein.ComputeDistance(other.Key, strings.ToLower(key)) <= 2 {
			return found(result, other.Source, fmt.Sprintf("write %s=%.200s", key, withWord(other, key, word)),
				"%q is a misspelling of %s, so %s", other.Key, key, harm)
		}
	}
	return found(result, setting.Source, fmt.Sprintf("add %s=%s", key, wanted), "%s is not set, so %s", key, harm)
}

func (c cluster) checkContain() []Finding {
	if c.conf.HasExternSteps() {
		return nil
	}
	return lacks(c.conf, Fail, "PrologFlags", "Contain", "no login can join a job")
}

func (c cluster) checkProctrack() []Finding {
	// It is the default of every Slurm that is built with cgroups.
	if setting := c.conf.Get("ProctrackType"); setting.Line == 0 || setting.Lists("proctrack/cgroup", "cgroup") {
		return nil
	}
	return lacks(c.conf, Fail, "ProctrackType", "proctrack/cgroup", "no login can join a job")
}

func (c cluster) checkTaskPlugin() []Finding {
	if c.conf.Get("TaskPlugin").Lists("task/cgroup", "cgroup") {
		return nil
	}
	return lacks(c.conf, Fail, "TaskPlugin", "task/cgroup", "every job can open every GPU")
}

func (c cluster) checkConstrainDevices() []Finding {
	const key = "ConstrainDevices"
	cgroup, err := c.conf.Beside("cgroup.conf")
	switch misplaced := c.conf.Get(key); {
	case err != nil:
		return unreadable(err)
	case misplaced.Line != 0:
		return found(Fail, misplaced.Source, "move it to "+cgroup.Path, "%s has no effect in slurm.conf", key)
	case cgroup.Get(key).Lists("yes", "true", "up", "1"):
		return nil
	}
	return lacks(cgroup, Fail, key, "yes", "every job can open every GPU")
}

func unreadable(err error) []Finding {
	if errors.Is(err, fs.ErrPermission) {
		return unknown(err)
	}
	return found(Fail, api.Source{}, "correct that file", "%v", err)
}

// shownFindings is the most that one check reports.
const shownFindings = 10

// checkGRES goes by the files alone.
func (c cluster) checkGRES() (findings []Finding) {
	gres, err := c.conf.GRES()
	if err != nil {
		return unreadable(err)
	}
	for _, node := range c.nodes {
		flaw, flawed := errors.AsType[*slurm.GRESError](gres.Check(&node, gpu.Inventory{}))
		// Once for each line.
		if flawed && !slices.ContainsFunc(findings, func(f Finding) bool { return f.Source == flaw.Source }) {
			findings = append(findings, gresFinding(Fail, "", flaw)...)
			if len(findings) == shownFindings {
				break
			}
		}
	}
	if findings == nil {
		if !slices.ContainsFunc(c.nodes, func(node slurm.Node) bool { return node.GPUs() > 0 }) {
			return found(Warn, api.Source{File: c.conf.Path},
				"add Gres=gpu:COUNT to the NodeName line of each node that has GPUs",
				"none of the checked nodes has a GPU in slurm.conf, so every job could open all the GPUs of its node")
		}
		return found(Pass, api.Source{}, "",
			"slurm.conf and gres.conf agree; run doctor on a node to check that they list all its GPUs")
	}
	return findings
}

var errNoVersion = errors.New("the version of Slurm is not known; give it with --slurm-version")

func (c cluster) checkMPS() []Finding {
	gres, _ := c.conf.GRES() // checkGRES reports that
	for _, node := range c.nodes {
		switch at, shared := gres.SharedWithMPS(&node); {
		case !shared:
		case c.version == nil:
			return found(Unknown, at, "give the version with --slurm-version",
				"gpu and mps use the same device file; before Slurm 19.05.3, GPU jobs then cannot open that GPU")
		case c.version.before(19, 5, 3):
			return found(Fail, at, "upgrade to Slurm 19.05.3 or later, or remove the mps lines",
				"gpu and mps use the same device file, so with this version of Slurm, GPU jobs cannot open that GPU")
		}
	}
	return nil
}

func (c cluster) checkSalloc() []Finding {
	const harm = "salloc's shell runs outside the job, and does not get the job's GPUs"
	switch {
	case c.conf.Get("LaunchParameters").Lists("use_interactive_step"):
		return nil
	case c.version == nil || !c.version.before(20, 11):
		return lacks(c.conf, Warn, "LaunchParameters", "use_interactive_step", harm)
	case strings.Contains(c.conf.Get("SallocDefaultCommand").Value, "srun"):
		return nil
	}
	return lacks(c.conf, Warn, "SallocDefaultCommand",
		`"srun -n1 -N1 --mem-per-cpu=0 --pty --preserve-env --mpi=none $SHELL"`, harm)
}

func (c cluster) checkTaskProlog() []Finding {
	const call = `call "sessiond slurm task-prolog" from your task prolog`
	prolog := c.conf.Get("TaskProlog")
	if prolog.Value == "" {
		shipped := "/usr/libexec/sessiond/task-prolog"
		if c.root != nil {
			if _, err := fs.Stat(c.root, "usr/local/libexec/sessiond/task-prolog"); err == nil {
				shipped = "/usr/local/libexec/sessiond/task-prolog"
			}
		}
		return lacks(c.conf, Warn, "TaskProlog", shipped,
			"a job without GPUs can see every GPU by starting a container")
	}
	if c.root == nil {
		if strings.Contains(prolog.Value, "/sessiond/task-prolog") {
			return nil
		}
		return found(Unknown, prolog.Source, call+", if it does not already",
			"your own task prolog cannot be checked from the configuration alone")
	}
	file := strings.TrimPrefix(path.Clean(prolog.Value), "/")
	if info, err := fs.Stat(c.root, file); err != nil || info.Mode()&0o005 != 0o005 {
		return found(Fail, prolog.Source, "install it with mode 755, or correct the path",
			"users cannot run %s, so every task fails", prolog.Value)
	}
	text, _ := fs.ReadFile(c.root, file) // its mode lets everyone read it
	if !strings.Contains(string(text), "task-prolog") && !strings.Contains(string(text), "CUDA_VISIBLE_DEVICES") {
		return found(Warn, api.Source{File: prolog.Value}, call,
			"the task prolog does not hide the GPUs from jobs that have none")
	}
	return nil
}

func (c cluster) checkVersion() []Finding {
	switch {
	case c.version == nil:
		return unknown(errNoVersion)
	case c.version.before(22, 5):
		return found(Warn, api.Source{}, "upgrade to Slurm 22.05 or later",
			"gpu-sessiond has not been tested with a Slurm this old; a login that cannot join its job gets no GPU")
	case !c.version.before(26, 6):
		return found(Warn, api.Source{}, `log in with a job running, and check that "sessiond why" names the job`,
			"this Slurm is newer than 26.05, the newest that gpu-sessiond was tested with; "+
				"a login that cannot join its job gets no GPU")
	}
	return nil
}
