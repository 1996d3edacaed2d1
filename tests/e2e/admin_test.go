package e2e

import (
	"strings"
	"testing"
)

const policyFile = "/etc/sessiond/policy.toml"

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if _, err := machine(t).Root().Feed("install -D -m 644 /dev/stdin "+path, strings.NewReader(text)); err != nil {
		t.Fatal(err)
	}
}

// keep puts files back as they are now when a subtest ends.
func keep(t *testing.T, paths string) {
	t.Helper()
	if hasOwnMachine(t) {
		return
	}
	saved := root(t).run(`f=$(mktemp -p /root) && tar -cPf "$f" %s && echo "$f"`, paths)
	undo(t, "tar -xPf %s && rm %[1]s", saved)
}

func keepPolicy(t *testing.T) {
	t.Helper()
	undo(t, "sessiond policy reload")
	keep(t, policyFile)
}

// setPolicy puts a policy in force until the test ends.
func setPolicy(t *testing.T, text string) {
	t.Helper()
	keepPolicy(t)
	changePolicy(t, text)
}

// changePolicy replaces the policy after setPolicy or keepPolicy.
func changePolicy(t *testing.T, text string) {
	t.Helper()
	writeFile(t, policyFile, text)
	root(t).run("sessiond policy reload")
}

func removePAMSystemd(t *testing.T) {
	t.Helper()
	keep(t, "/etc/pam.d/common-session")
	root(t).run("sed -i /pam_systemd/d /etc/pam.d/common-session")
}

// withAndWithoutPAMSystemd runs a test on both kinds of session stack.
func withAndWithoutPAMSystemd(t *testing.T, test func(t *testing.T, logind bool)) {
	t.Run("with pam_systemd", func(t *testing.T) { test(t, true) })
	t.Run("without pam_systemd", func(t *testing.T) {
		removePAMSystemd(t)
		test(t, false)
	})
}

func stopDaemon(t *testing.T) {
	t.Helper()
	undo(t, "systemctl start sessiond")
	root(t).run("systemctl stop sessiond")
}

// freeze stops a process until the test ends, or thaw is called.
func freeze(t *testing.T, pid string) (thaw func()) {
	t.Helper()
	undo(t, "kill -CONT %s 2>/dev/null; true", pid)
	root(t).run("kill -STOP %s", pid)
	return func() { root(t).run("kill -CONT %s", pid) }
}

func mainPID(t *testing.T, unit string) string {
	t.Helper()
	return root(t).run("systemctl show --value -p MainPID %s", unit)
}

// journalSince returns a command that prints the product's entries from now on.
func journalSince(t *testing.T) string {
	t.Helper()
	return "journalctl -q -t sessiond --since=@" + root(t).run("journalctl --sync && date +%%s.%%6N")
}
