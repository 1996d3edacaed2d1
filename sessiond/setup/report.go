package setup

import (
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/front"
)

// Action is what is done to a file, a unit or the SELinux module.
type Action string

// The actions. ActionEnable makes a unit start at boot, and ActionDisable undoes that.
const (
	ActionWrite   Action = "write"
	ActionRestore Action = "restore"
	ActionRemove  Action = "remove"
	ActionEnable  Action = "enable"
	ActionDisable Action = "disable"
	ActionStart   Action = "start"
	ActionRestart Action = "restart"
	ActionReload  Action = "reload"
	ActionStop    Action = "stop"
	ActionLoad    Action = "load"
)

const selinuxModule = "SELinux module sessiond"

// Change is one thing that enable or disable does.
type Change struct {
	Action  Action   `json:"action"`
	Name    string   `json:"name"`              // a path, a unit, or the SELinux module
	Removed []string `json:"removed,omitempty"` // lines that enable takes out of the policy or a PAM file
	Added   []string `json:"added,omitempty"`
}

// Report is what enable or disable changed, or in a dry run would change.
type Report struct {
	Version int      `json:"version"`
	Changed bool     `json:"changed"`
	DryRun  bool     `json:"dry_run"`
	Changes []Change `json:"changes"`
	Notes   []string `json:"notes"`
}

func newReport() *Report {
	return &Report{Version: api.ReportVersion, Changes: []Change{}, Notes: []string{}}
}

func (r *Report) add(c Change) { r.Changed, r.Changes = true, append(r.Changes, c) }

func (r *Report) addIf(done bool, action Action, name string) {
	if done {
		r.add(Change{Action: action, Name: name})
	}
}

func (p *plan) report() Report {
	r := newReport()
	r.DryRun, r.Notes = p.DryRun, append(r.Notes, p.notes...)
	for _, c := range p.changes() {
		removed, added := c.lines()
		r.add(Change{ActionWrite, c.path, removed, added})
	}
	r.addIf(p.floorDue, ActionWrite, api.FloorFile)
	r.addIf(p.selinuxDue, ActionLoad, selinuxModule)
	r.addIf(p.bootDue, ActionEnable, unit)
	r.addIf(p.daemon != "", p.daemon, unit)
	r.addIf(p.front != "", p.front, front.SocketUnit)
	return *r
}
