package setup

import (
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/etc"
)

func TestModuleGoesInOnceAndComesOutWithoutATrace(t *testing.T) {
	for _, stack := range []string{
		"@include common-session\n",
		"@include common-session",
		"session include password-auth\n\n\n",
		"# session required pam_sessiond.so\n",
		"session [success=1 default=ignore] pam_succeed_if.so quiet uid eq 0\nsession required pam_env.so\n",
	} {
		added := withModule(stack)
		if !strings.HasSuffix(added, "\n"+etc.PAMLines) || withModule(added) != added || withoutModule(added) != stack {
			t.Errorf("%q becomes %q, and then %q", stack, added, withoutModule(added))
		}
	}
}

// A jump that was left behind would skip whatever came next.
func TestEditedLinesComeOutWithTheirJump(t *testing.T) {
	edited := strings.NewReplacer("sessiond.so", "sessiond.so timeout=9s", "session required",
		"session\trequired").Replace(withModule("a"))
	for stack, want := range map[string]string{
		edited + "b\n": "a\nb\n",
		"a\nsession  [success=1 default=ignore]  pam_succeed_if.so  uid = 0 quiet\n# mine\n\n" +
			"session required /lib/pam_sessiond.so\nb\n": "a\n# mine\n\nb\n",
	} {
		if got := withoutModule(stack); got != want {
			t.Errorf("%q becomes %q, want %q", stack, got, want)
		}
	}
}
