package setup

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/msteinert/pam/v2"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// libpamAdmits runs an account stack as sshd's.
func libpamAdmits(t *testing.T, dir, stack, user, ruser string) bool {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, "sshd"), []byte(stack), 0o600); err != nil {
		t.Fatal(err)
	}
	silent := pam.ConversationFunc(func(pam.Style, string) (string, error) { return "", nil })
	transaction, err := pam.StartConfDir("sshd", user, silent, dir)
	if err == nil {
		defer transaction.End() //nolint:errcheck // it has given its answer
		err = transaction.SetItem(pam.Ruser, ruser)
	}
	if err != nil {
		t.Fatal(err)
	}
	return transaction.AcctMgmt(pam.Silent) == nil
}

// pam_debug returns what its option says. It plays the site's modules, and pam_slurm_adopt before the takeover.
func TestAnyStackThatIsTakenOverAdmitsWhomItDidBefore(t *testing.T) {
	random, dir, taken := rand.New(rand.NewPCG(3, 4)), t.TempDir(), 0
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 120 {
		lines := make([]string, 2+random.IntN(3))
		for i := range lines {
			module := "pam_debug.so acct=" + pick("success", "perm_denied")
			if i == len(lines)/2 || random.IntN(5) == 0 {
				module = "pam_slurm_adopt.so action_no_jobs=" + pick("deny", "ignore") + pick("",
					" action_adopt_failure=deny")
			}
			lines[i] = fmt.Sprintln("account", pick("required", "requisite", "sufficient", "sufficient", "optional",
				"[success=1 default=ignore]", "[success=done ignore=ignore default=die]"), module)
		}
		before := "account required pam_permit.so\n" + strings.Join(lines, "")
		root := fstest.MapFS{"etc/pam.d/sshd": {Data: []byte(before)}}
		p, err := enabled(root, "")
		if err != nil {
			continue
		}
		taken++
		after, _, _ := strings.Cut(string(root["etc/pam.d/sshd"].Data), "\n# gpu-sessiond:")
		was := func(user, ifDeny, ifIgnore string) bool {
			return libpamAdmits(t, dir, strings.NewReplacer(
				"pam_slurm_adopt.so action_no_jobs=deny", "pam_debug.so acct="+ifDeny,
				"pam_slurm_adopt.so action_no_jobs=ignore", "pam_debug.so acct="+ifIgnore).Replace(before), user, "")
		}
		withJob := libpamAdmits(t, dir, after, "nobody", "")
		withoutJob := withJob && (p.policy.Login.WithoutJob != policy.Deny ||
			strings.Contains(p.stacks[0].after, api.AskAccount) &&
				libpamAdmits(t, dir, after, "nobody", api.NoJobCaller))
		got := [...]bool{withJob, withoutJob, libpamAdmits(t, dir, after, "root", "")}
		want := [...]bool{
			was("nobody", "success", "success"), was("nobody", "perm_denied", "ignore"), was("root", "ignore",
				"ignore"),
		}
		if got != want {
			t.Fatalf("with a job, without one, and root: got %v, want %v, from:\n%s", got, want, after)
		}
	}
	if taken < 90 {
		t.Errorf("only %d of 120 stacks were taken over", taken)
	}
}
