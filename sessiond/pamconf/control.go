package pamconf

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

// Result is what a module returns, as a control names it.
type Result string

// The results that Slurm's modules give.
const (
	Success Result = "success"
	Ignored Result = "ignore"
	Denied  Result = "perm_denied"

	anyOther Result = "default"
	expired  Result = "new_authtok_reqd" // no success, and no refusal either: the password must be changed
)

// Action is what a control does about a result: one of these, "reset", or a number of steps to jump over.
type Action string

// The actions, as pam.conf(5) has them.
const (
	Ignore Action = "ignore"
	OK     Action = "ok"
	Done   Action = "done"
	Bad    Action = "bad"
	Die    Action = "die"
)

func (a Action) jump() int {
	steps, _ := strconv.Atoi(string(a))
	return max(steps, 0)
}

var (
	keywords = map[string]string{
		"required":   "success=ok ignore=ignore default=bad",
		"requisite":  "success=ok ignore=ignore default=die",
		"sufficient": "success=done default=ignore",
		"optional":   "success=ok default=ignore",
	}
	resultAndAction = regexp.MustCompile(`(\w+)\s*=\s*(\w+)`)
)

func (l Line) actions() map[Result]Action {
	actions := map[Result]Action{anyOther: Bad}
	for _, pair := range resultAndAction.FindAllStringSubmatch(cmp.Or(keywords[l.Control], l.Control), -1) {
		actions[Result(pair[1])] = Action(pair[2])
	}
	return actions
}

// Action returns what the line's control does about a result.
func (l Line) Action(result Result) Action {
	actions := l.actions()
	return cmp.Or(actions[result], actions[anyOther])
}

// Control writes the control that does one thing about success and another about all else, as a keyword if one fits.
func Control(success, failure Action) string {
	pairs := "success=" + string(success) + " default=" + string(failure)
	for keyword, meaning := range keywords {
		if strings.Replace(meaning, " ignore=ignore", "", 1) == pairs {
			return keyword
		}
	}
	return "[" + pairs + "]"
}
