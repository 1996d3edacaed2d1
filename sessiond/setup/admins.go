package setup

import (
	"cmp"
	"io/fs"
	"os/user"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
)

// passes returns the accounts for which a line succeeds, if that is a plain list of them.
func passes(root fs.FS, line pamconf.Line) (api.Accounts, error) {
	onSuccess := line.Control == "sufficient" || line.Control == "required" || line.Control == "requisite" ||
		passesOnSuccess.MatchString(line.Control)
	switch test := slices.DeleteFunc(slices.Clone(line.Args), func(arg string) bool { return strings.HasPrefix(arg, "quiet") || arg == "debug" }); {
	case !onSuccess:
	case line.Module == "pam_deny.so" || line.SkipsForRoot() || strings.Join(test, " ") == "uid eq 0":
		return api.Accounts{}, nil
	case line.Module == "pam_access.so" && line.Option("fieldsep")+line.Option("listsep") == "":
		return accessList(root, line)
	case line.Module == "pam_listfile.so" && line.Option("sense") == "allow" && line.Option("apply") == "":
		text, err := fs.ReadFile(root, strings.TrimPrefix(path.Clean(line.Option("file")), "/"))
		var names []string
		for name := range strings.Lines(string(text)) {
			if name = strings.TrimSpace(name); name != "" && name[0] != '#' {
				names = append(names, name)
			}
		}
		if err == nil && line.Option("item") == "user" {
			return api.Accounts{Users: names}, nil
		} else if err == nil && line.Option("item") == "group" {
			return api.Accounts{Groups: names}, nil
		}
	case line.Module == "pam_succeed_if.so" && len(test) == 3 && test[0] == "user" && test[1] == "ingroup":
		return api.Accounts{Groups: strings.Split(test[2], ":")}, nil
	case line.Module == "pam_succeed_if.so" && len(test) == 3 && test[0] == "user" && (test[1] == "in" || test[1] == "="):
		return api.Accounts{Users: strings.Split(test[2], ":")}, nil
	}
	return api.Accounts{}, puzzleError{line.Source, "it is not clear whom this line lets past pam_slurm_adopt"}
}

var (
	passesOnSuccess = regexp.MustCompile(`^\s*(?:success=(?:done|\d+)\s+default=ignore|default=ignore\s+success=(?:done|\d+))\s*$`)
	accessRule      = regexp.MustCompile(`^([+-])\s*:([^:]*):(.*)$`)
	accessName      = regexp.MustCompile(`\([^)]*\)|[^\s,]+`)
	// A rule for these origins alone never matches a login over SSH.
	localOrigins = regexp.MustCompile(`^(?:[\s,]*(?:LOCAL|cron|crond|atd|tty\w*|:\d))+\s*$`)
)

// accessList reads access.conf up to the rule that refuses everyone else.
func accessList(root fs.FS, line pamconf.Line) (admins api.Accounts, _ error) {
	files := []string{cmp.Or(line.Option("accessfile"), "/etc/security/access.conf")}
	if line.Option("accessfile") == "" {
		more, _ := fs.Glob(root, "etc/security/access.d/*.conf") // fails only for a bad pattern
		for _, file := range more {
			files = append(files, "/"+file)
		}
	}
	for _, file := range files {
		text, _ := fs.ReadFile(root, strings.TrimPrefix(path.Clean(file), "/")) // one that is absent refuses nobody
		for i, raw := range strings.Split(string(text), "\n") {
			rule := accessRule.FindStringSubmatch(strings.TrimSpace(raw))
			if rule == nil || localOrigins.MatchString(rule[3]) {
				continue
			}
			names := accessName.FindAllString(rule[2], -1)
			refusesRest := rule[1] == "-" && (slices.Equal(names, []string{"ALL"}) || len(names) > 2 && names[0] == "ALL" && names[1] == "EXCEPT")
			if refusesRest {
				names = names[min(2, len(names)):]
			}
			names = slices.DeleteFunc(names, func(name string) bool { return name == "root" })
			plain := !slices.ContainsFunc(names, func(name string) bool { return name == "ALL" || name == "EXCEPT" || strings.Contains(name, "@") })
			if (refusesRest || len(names) > 0) && (!plain || strings.TrimSpace(rule[3]) != "ALL" || rule[1] == "-" && !refusesRest) {
				return admins, puzzleError{api.Source{File: file, Line: i + 1}, "this rule cannot be put as a list of exempt users and groups"}
			}
			admins = withNames(admins, names, !slices.Contains(line.Args, "nodefgroup"))
			if refusesRest {
				return admins, nil
			}
		}
	}
	return admins, puzzleError{line.Source, "pam_access lets everyone past pam_slurm_adopt, since no rule refuses the rest"}
}

// withNames reads "(group)", and a bare name as pam_access does: a user, or also a group.
func withNames(accounts api.Accounts, names []string, bareGroups bool) api.Accounts {
	for _, name := range names {
		_, notUser := user.Lookup(name)
		_, notGroup := user.LookupGroup(name)
		if group := strings.Trim(name, "()"); group != name || bareGroups && notUser != nil && notGroup == nil {
			accounts.Groups = append(accounts.Groups, group)
		} else {
			accounts.Users = append(accounts.Users, name)
		}
	}
	return accounts
}
