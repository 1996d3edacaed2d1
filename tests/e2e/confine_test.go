package e2e

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestLoginWithoutAJobOpensNoGPU(t *testing.T) {
	inLab(t)
	withAndWithoutPAMSystemd(t, func(t *testing.T, logind bool) {
		for _, auth := range allAuths {
			alice := loginBy(t, "alice", auth)
			screen := alice.screen("try-open")
			wantOpened(t, screen, noNodes)
			wantText(t, screen, "this login has no GPU: you have no active jobs on this node", "srun --gres=gpu:1")
			alice.isConfined()
		}

		alice := login(t, "alice")
		scope := filepath.Base(alice.cgroup())
		wantText(t, root(t).run("systemctl show -p DeviceAllow %s", scope), "DeviceAllow=char-nv[!i]* rwm")
		if logind {
			wantEqual(t, "logind's scope",
				root(t).run("loginctl show-session --value -p Scope %s", alice.run("echo $XDG_SESSION_ID")), scope)
			wantOpened(t, alice.run("systemd-run --user --quiet --wait --pipe try-open"), noNodes)
		}
		sessions := decode[api.Sessions](t, alice.run("sessiond sessions --json")).Sessions
		if !slices.ContainsFunc(sessions, func(s api.Session) bool {
			return s.Scope == scope && s.User == "alice" && s.Service == "sshd" &&
				s.Outcome == api.Confined && len(s.GPUs) == 0
		}) {
			t.Errorf("%s is not listed as confined in %+v", scope, sessions)
		}
	})
}

func TestCommandWithoutATerminalGetsNoGreeting(t *testing.T) {
	inLab(t)
	wantEqual(t, "output", login(t, "alice").run("echo hello"), "hello")
}

func TestConfinedLoginKeepsAllElse(t *testing.T) {
	inLab(t)
	withAndWithoutPAMSystemd(t, func(t *testing.T, _ bool) {
		alice := login(t, "alice")
		others := []string{"/dev/fuse", "/dev/null", "/dev/ptmx", "/dev/urandom"}
		wantOpened(t, alice.run("try-open %s", strings.Join(others, " ")), others)

		forwarded, err := alice.Dial("tcp", "127.0.0.1:22")
		if err != nil {
			t.Fatal(err)
		}
		defer forwarded.Close()
		banner, _ := io.ReadAll(io.LimitReader(forwarded, 7))
		wantEqual(t, "through a forwarded port", string(banner), "SSH-2.0")

		file := filepath.Join(t.TempDir(), "data")
		if err := os.WriteFile(file, []byte("data\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		options := machine(t).SSHOptions()
		for _, args := range [][]string{
			slices.Concat([]string{"scp", "-O"}, options, []string{file, "alice@127.0.0.1:by-scp"}),
			slices.Concat([]string{"sftp", "-b", "-"}, options, []string{"alice@127.0.0.1"}),
			{"rsync", "-e", "ssh " + strings.Join(options, " "), file, "alice@127.0.0.1:by-rsync"},
		} {
			cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
			cmd.Stdin = strings.NewReader("put " + file + " by-sftp\n")
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", args[0], err, out)
			}
		}
		wantEqual(t, "the copies", alice.run("cat by-scp by-sftp by-rsync && rm by-*"), "data\ndata\ndata")

		wantOpened(t, alice.run("srun --gres=gpu:2 try-open"), nodes(0, 1))
		root(t).await(`test -z "$(squeue -h)"`)
	})
}

// Filters on the slice and on the scope must both allow, so each has to be tried alone.
func TestScopeHoldsWithoutItsSlice(t *testing.T) {
	inLab(t)
	alice := login(t, "alice")
	root(t).run("systemctl set-property --runtime user-1000.slice 'DeviceAllow=char-* rwm'")
	alice.opens(noNodes)
	login(t, "alice").isConfined() // this one must wait for its scope's rule
}

func TestEachDecisionHasOneJournalEntry(t *testing.T) {
	inLab(t)
	j := submit(t, "alice", "--gres=gpu:2")
	journal := journalSince(t)
	login(t, "bob")
	login(t, "alice")
	root(t).await("%s SESSIOND_USER=alice | grep .", journal)

	type entry struct {
		User    string `json:"SESSIOND_USER"`
		Service string `json:"SESSIOND_SERVICE"`
		Outcome string `json:"SESSIOND_OUTCOME"`
		Job     string `json:"SESSIOND_JOB"`
		GPUs    string `json:"SESSIOND_GPUS"`
	}
	var got []entry
	for line := range strings.Lines(root(t).run("%s -o json", journal)) {
		got = append(got, decode[entry](t, line))
	}
	want := []entry{{"bob", "sshd", "confined", "", ""}, {"alice", "sshd", "adopted", j.id, j.gpus().String()}}
	if !slices.Equal(got, want) {
		t.Errorf("got entries %+v, want %+v", got, want)
	}
}
