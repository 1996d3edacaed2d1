package pamconf

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/msteinert/pam/v2"
)

// pam_debug returns what its option says, so libpam itself can judge any stack of such lines.
func TestStacksEndAsLibpamEndsThem(t *testing.T) {
	random, dir := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	pick := func(words string) string { return strings.Fields(words)[random.IntN(len(strings.Fields(words)))] }
	lines := func(other string) (text string) {
		for range 1 + random.IntN(4) {
			const actions = "ok ok done bad die ignore ignore 1 2"
			control := pick("required requisite sufficient optional optional [] []")
			if control == "[]" {
				control = fmt.Sprintf("[success=%s ignore=%s default=%s]", pick(actions), pick(actions), pick(actions))
			}
			text += fmt.Sprintf("account %s pam_debug.so acct=%s\n", control,
				pick("success success ignore perm_denied"))
			if other != "" && random.IntN(4) == 0 {
				text += fmt.Sprintf("account %s %s\n", pick("include substack"), other)
			}
		}
		return text
	}
	admitted := 0
	for range 500 {
		files := map[string]string{"site": lines(filepath.Join(dir, "part")), "part": lines("")}
		for name, text := range files {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		transaction, err := pam.StartConfDir("site", "nobody",
			pam.ConversationFunc(func(pam.Style, string) (string, error) { return "", nil }), dir)
		if err != nil {
			t.Fatal(err)
		}
		want := transaction.AcctMgmt(pam.Silent) == nil
		_ = transaction.End()
		stack, err := Read(os.DirFS("/"), filepath.Join(dir, "site"), Account)
		// No control above lets the second run in, since none of its modules succeeds.
		got := stack.Compare(func(line Line) ([2]Result, bool) {
			return [2]Result{Result(line.Option("acct")), Denied},
				true
		})
		if err != nil || got != (Difference{OnlyFirst: want}) {
			t.Fatalf("got %+v, %v; libpam admits: %t\n%s\npart:\n%s", got, err, want, files["site"], files["part"])
		}
		if want {
			admitted++
		}
	}
	if admitted < 100 || admitted > 400 {
		t.Errorf("%d of 500 stacks admit, which tests only one side", admitted)
	}
}
