package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// sshConfig leads every name to the lab's own sshd. The odd hosts are users for whom sshd forces a command.
const sshConfig = `Host big
	Port 1
Host silent
	ProxyCommand sleep 1234
Host hanging
	User hanging
Host garbled
	User garbled
Host flooding
	User flooding
Host bare
	User bare
Host *
	HostName 127.0.0.1
	StrictHostKeyChecking no
	LocalForward 2222 127.0.0.1:22
	PermitLocalCommand yes
	LocalCommand touch ~/ran
	RemoteCommand tmux
	RequestTTY force
`

// oddHosts has what each such host does in place of "sessiond status --json".
var oddHosts = map[string]string{
	"hanging":  "cat /etc/issue; while echo; do sleep 1; done",
	"garbled":  `echo Hello; sessiond status --json | sed 's/Stand-in/\\u001b[2J\\n/'; printf '\033[2J' >&2`,
	"flooding": "yes",
	"bare":     "PATH=/nowhere; sessiond status --json",
}

// withSSHClient returns a login of alice's that can use ssh to the lab.
func withSSHClient(t *testing.T) shell {
	t.Helper()
	upload(t, machine(t).KeyFile(), "/home/alice/.ssh/id_ed25519")
	writeFile(t, "/home/alice/.ssh/config", sshConfig)
	root(t).run("chown -R alice /home/alice/.ssh && chmod 600 /home/alice/.ssh/*")
	return login(t, "alice")
}

func TestStatusOfSeveralHosts(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	for user, script := range oddHosts {
		writeFile(t, "/home/"+user+".sh", script)
		root(t).run(`useradd -m -p '*' %s &&
			printf 'Match User %[1]s\nForceCommand sh /home/%[1]s.sh\n' >>/etc/ssh/sshd_config`, user)
	}
	root(t).run("systemctl restart ssh && sessiond book --user bob --gpus 1")
	alice := withSSHClient(t)
	wantRows := func(screen string, rows ...string) {
		t.Helper()
		for _, row := range rows {
			if !regexp.MustCompile("(?m)^" + row).MatchString(screen) {
				t.Errorf("want a row %q in:\n%s", row, screen)
			}
		}
	}

	screen, _ := alice.Run(example(t, "docs/fleet.md", "Find a free GPU", "sh"))
	wantRows(screen, `HOST +FREE`, `gpu01 +3 of 4 .* bob$`, `gpu02 +3 of 4`, `big +error: .*Connection refused$`,
		`sessiond: .*: big$`)
	alice.fails(1, "sessiond status --all-hosts", "no default list", "/home/alice/.config/sessiond/hosts")
	writeFile(t, "/etc/sessiond/hosts", "site")
	wantRows(alice.run("sessiond --all-hosts"), `site +3 of 4`)
	wantRows(alice.run("set -e\n%s", example(t, "docs/fleet.md", "The default list", "sh")), `gpu02 +3 of 4`)

	// The others are shown while two hang. An interrupt ends their ssh, and what that has started.
	asking := alice.start(true, "exec sessiond status --timeout 1h --hosts silent,hanging,garbled,flooding,bare,gpu01")
	asking.prints("3 of 4", `\x1b[2J\n GPU`, "the reply is too large", "sessiond is not installed there")
	alice.run("pgrep -u alice -fx 'sleep 1234' && ! ss -Hltn | grep :2222 && ! test -e ran")
	asking.types("\x03")
	asking.exits(1)
	wantEqual(t, "the host has cleared the screen", strings.Contains(asking.Printed(), "\x1b[2J"), false)
	alice.await("! pgrep -u alice -x 'ssh|sleep'")
	alice.fails(1, "sessiond status --timeout 1s --hosts silent", "silent  error: no answer within 1s")

	type answer struct {
		Host, Error string
		Status      *api.Status
	}
	root(t).run("echo 'log_level = \"debug\"' >>%s", policyFile)
	answers := decode[struct{ Hosts []answer }](t,
		alice.run("! sessiond status --json --hosts big,carol@gpu01 2>/dev/null")).Hosts
	if len(answers) != 2 || answers[0].Host != "big" || answers[0].Status != nil || answers[1].Status == nil {
		t.Fatalf("%+v", answers)
	}
	wantText(t, answers[0].Error, "Connection refused")
	wantEqual(t, "the GPUs of a host that has a problem", len(answers[1].Status.GPUs), 4)
	alice.fails(1, "sessiond status --hosts gpu01", "3 of 4", "gpu01  problem: ")

	// Here there is no daemon either, so the answer can only have come from a host.
	root(t).run("sessiond status --json >/home/status.json; sessiond disable")
	writeFile(t, "/home/garbled.sh", "cat /home/status.json")
	screen, _ = alice.Run("sessiond status --hosts garbled,gpu01")
	wantRows(screen, `garbled +3 of 4`, `gpu01 +error: .*not running`)
}

func TestReleasedHostShowsInTheTable(t *testing.T) {
	withRelease(t)
	takeBookings(t, "")
	if err := machine(t).Install(t.Context()); err != nil { // and the daemon is not restarted
		t.Fatal(err)
	}
	root(t).run("cd /usr/local/bin && mv sessiond today && cp released sessiond && sessiond book --user bob --gpus 1")
	wantText(t, withSSHClient(t).run("today status --hosts old"), "old   3 of 4", "bob")
}
