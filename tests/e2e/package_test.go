package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

func onHost(t *testing.T, script string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func TestFromPackageToPurgeWithALoginHeldOpen(t *testing.T) {
	inBareLab(t)
	dist := t.TempDir()
	onHost(t, "make -C ../.. BUILD=.build/packages deb VERSION=1.0 DIST="+dist+"; make -C ../.. BUILD=.build/packages deb rpm VERSION=1.1 DIST="+dist)
	onHost(t, "lintian --fail-on error "+dist+"/*1.1*.deb")
	wantText(t, onHost(t, "rpm -qp --list --requires --scripts "+dist+"/*.rpm"), "/usr/lib64/security/pam_sessiond.so", "glibc >= 2.", "sessiond disable")
	for version, name := range map[string]string{"1.0": "dist/gpu-sessiond_1.0_amd64.deb", "1.1": "upgrade.deb"} {
		deb, err := os.Open(filepath.Join(dist, "gpu-sessiond_"+version+"_amd64.deb"))
		if err == nil {
			defer deb.Close()
			_, err = machine(t).Root().Feed("install -D -m 644 /dev/stdin /home/admin/"+name, deb)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	const everything = "find /etc /usr/bin /usr/share/man /usr/lib/systemd/system /var/lib/sessiond -path /etc/ld.so.cache -prune -o -print 2>/dev/null | sort | md5sum; cat /etc/pam.d/* | md5sum"
	root(t).run("systemctl stop slurmd slurmctld; rm -r /etc/slurm; echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin")
	clean := root(t).run(everything)
	alice, admin := login(t, "alice"), login(t, "admin")
	training := alice.hold("")

	// The README's own commands, on a terminal. The guest has no network, which apt would want.
	steps := strings.NewReplacer("make deb", "true", "apt install", "dpkg -i").Replace(example(t, "README.md", "Install it", "sh"))
	install := admin.start(true, "set -e\n%s", steps)
	install.prints("Exempt you, admin?")
	install.types("n\n")
	install.prints("This was a dry run")
	install.types("y\n")
	install.exits(0)
	wantText(t, install.Printed(), `+ mode = "booking"`, `+ users = ["admin"]`, "+ session required pam_sessiond.so",
		"Trial logins went as they should: root, nobody, admin", "opened none of the 4 managed GPUs")
	alice.opens(noNodes)
	admin.opens(allNodes)
	wantText(t, alice.run("sessiond version"), "gpu-sessiond 1.0", "pam_sessiond.so needs glibc 2.")
	root(t).run("cmp /var/lib/sessiond/backup/*/etc/pam.d/sshd <(head -n -4 /etc/pam.d/sshd)")
	alice.run("set -e\n%s\nsessiond book --gpu-ids 0", example(t, "docs/users.md", "Booking GPUs", "sh"))
	policy, daemon := root(t).run("cat %s", policyFile), mainPID(t, "sessiond")

	// Others log in all the while.
	whileLoggingIn := func(command string) {
		t.Helper()
		done := make(chan error, 1)
		go func() {
			_, err := machine(t).Root().Run(command)
			done <- err
		}()
		for ok := true; ok; ok = len(done) == 0 {
			bob := connect(t, "bob", lab.PublicKey)
			bob.run("true")
			bob.Close()
		}
		if err := <-done; err != nil {
			t.Fatal(err)
		}
	}
	whileLoggingIn("dpkg -i /home/admin/upgrade.deb </dev/null")
	wantEqual(t, "the policy", root(t).run("cat %s", policyFile), policy)
	wantEqual(t, "the daemon is the old one", mainPID(t, "sessiond") == daemon, false)
	wantText(t, alice.run("sessiond version; sessiond bookings"), "gpu-sessiond 1.1", "scheduled", "active")
	alice.opens(gpuNodes(0))

	whileLoggingIn("dpkg --purge gpu-sessiond")
	alice.opens(allNodes)
	wantAlive(t, map[string]string{"her training": training})
	wantEqual(t, "the files, and PAM's bytes", root(t).run(everything), clean)
}
