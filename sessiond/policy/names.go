package policy

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// accountName allows inner spaces, which Active Directory's groups have.
func accountName(name string) error {
	if name == "" || name != strings.TrimSpace(name) ||
		strings.ContainsAny(name, ",:\x00\n") || strings.ContainsAny(name[:1], "%@") {
		return fmt.Errorf(`%.80q is not a user or group name; put each name in its own quotes, `+
			`with no %% or @ in front, such as ["alice", "bob"]`, name)
	}
	return nil
}

var plainPattern = regexp.MustCompile(`^[\w.-]{1,200}$`)

func plainName(name string) error {
	if !plainPattern.MatchString(name) {
		return fmt.Errorf("%.80q is not a valid name; use only letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

func serviceName(name string) error {
	if api.Unattended(name) {
		return fmt.Errorf("%s cannot be listed, because the commands that it runs would be killed "+
			"when the Slurm job that they joined ends", name)
	}
	return plainName(name)
}

func absolutePath(path string) error {
	if !filepath.IsAbs(path) {
		return fmt.Errorf(`%.80q is not a full path, such as "/opt/slurm/etc/slurm.conf"`, path)
	}
	return nil
}

var (
	unitPattern = regexp.MustCompile(`^[\w:.\\][\w:.\\@-]{0,200}\.(service|slice)$`)
	// Closing the GPUs on these would take them from jobs, from root, or from exempt users.
	vitalUnits = regexp.MustCompile(`^((slurmd|sessiond|sshd?|user)(@.*)?\.service|(system|user|user-\d+)\.slice)$`)
)

func unitName(name string) error {
	switch {
	case !unitPattern.MatchString(name):
		return fmt.Errorf(`%.80q is not a service or a slice; give its full name, such as "jupyterhub.service"`, name)
	case strings.HasSuffix(name, "@.service"):
		return fmt.Errorf(`%q is a template; list the slice that its instances run in instead. `+
			`To find that slice, run "systemctl status" on one instance`, name)
	case vitalUnits.MatchString(name):
		return fmt.Errorf("%q cannot be confined, because Slurm jobs or administrators would lose their GPUs", name)
	}
	return nil
}

var unitGlobPattern = regexp.MustCompile(`^[\w:.\\@*-]{1,200}\.(service|scope|slice)$`)

func unitGlob(name string) error {
	if !unitGlobPattern.MatchString(name) {
		return fmt.Errorf(`%.80q is not a service, a scope or a slice; give its full name, `+
			`such as "ollama.service" or "runner-*.service"`, name)
	}
	return nil
}
