package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

func onHost(t *testing.T, script string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// packaging keeps two tests from building in one directory at once.
var packaging sync.Mutex

const maintainer = "Alice Admin <alice@example.org>"

// makePackages has a build directory for each version, so that the deb and the rpm share their programs.
func makePackages(t *testing.T, format, version, dist string) {
	t.Helper()
	if platform.Suite == "bullseye" {
		t.Skip("a package runs only on the C library that it was built on, or a later one")
	}
	packaging.Lock()
	defer packaging.Unlock()
	onHost(t, "make -C ../.. "+format+" BUILD=.build/packages-"+version+" VERSION="+version+" DIST="+dist+
		" MAINTAINER='"+maintainer+"'")
}

func upload(t *testing.T, from, to string) {
	t.Helper()
	file, err := os.Open(from)
	if err == nil {
		defer file.Close()
		_, err = machine(t).Root().Feed("install -D -m 644 /dev/stdin "+to, file)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// whileLoggingIn runs a command as root, and has bob log in again and again until it ends.
func whileLoggingIn(t *testing.T, command string) {
	t.Helper()
	done, asRoot := make(chan error, 1), root(t)
	go func() {
		_, err := asRoot.Run(command)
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

func TestFromPackageToPurgeWithALoginHeldOpen(t *testing.T) {
	inBareLab(t)
	dist := t.TempDir()
	for version, name := range map[string]string{"1.0": "dist/gpu-sessiond_1.0_amd64.deb", "1.1": "upgrade.deb"} {
		makePackages(t, "deb", version, dist)
		upload(t, filepath.Join(dist, "gpu-sessiond_"+version+"_amd64.deb"), "/home/admin/"+name)
	}
	onHost(t, "lintian --fail-on error "+dist+"/*1.1*.deb")
	wantText(t, root(t).run("dpkg-deb -f /home/admin/upgrade.deb"), "Maintainer: "+maintainer,
		"Description: limit each login")
	const everything = "find /etc /usr/bin /usr/share/man /usr/lib/systemd/system /var/lib/sessiond " +
		"-path /etc/ld.so.cache -prune -o -print 2>/dev/null | sort | md5sum; " +
		"cat /etc/pam.d/* | md5sum"
	root(t).run("systemctl stop slurmd slurmctld; rm -r /etc/slurm; " +
		"echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin")
	clean := root(t).run(everything)
	alice, admin := login(t, "alice"), login(t, "admin")
	training := alice.hold("")

	// The README's own commands, on a terminal. The guest has no network, which apt would want.
	steps := strings.NewReplacer("make deb", "true", "apt install", "dpkg -i").
		Replace(example(t, "README.md", "Install it", "sh"))
	install := admin.start(true, "set -e\n%s", steps)
	install.prints("Make your account, admin, exempt?")
	install.types("n\n")
	eventually(t, func() error { // the dry run's sudo would swallow an answer that came sooner
		if strings.Count(install.Printed(), "Make your account, admin, exempt?") < 2 {
			return errors.New("it has not asked again:\n" + install.Printed())
		}
		return nil
	})
	install.types("y\n")
	install.exits(0)
	wantText(t, install.Printed(), `+ mode = "booking"`, `+ users = ["admin"]`, "+ session required pam_sessiond.so",
		"The trial logins passed: root, nobody, admin", "opened none of the 4 managed GPUs")
	alice.opens(noNodes)
	admin.opens(allNodes)
	wantText(t, alice.run("sessiond version"), "gpu-sessiond 1.0", "pam_sessiond.so needs glibc 2.")
	root(t).run("cmp /var/lib/sessiond/backup/*/etc/pam.d/sshd <(head -n -4 /etc/pam.d/sshd)")
	alice.run("set -e\n%s\nsessiond book --gpu-ids 0", example(t, "docs/users.md", "Booking GPUs", "sh"))
	policy, daemon := root(t).run("cat %s", policyFile), mainPID(t, "sessiond")

	whileLoggingIn(t, "dpkg -i /home/admin/upgrade.deb </dev/null")
	wantEqual(t, "the policy", root(t).run("cat %s", policyFile), policy)
	wantEqual(t, "the daemon is the old one", mainPID(t, "sessiond") == daemon, false)
	wantText(t, alice.run("sessiond version; sessiond bookings"), "gpu-sessiond 1.1", "scheduled", "active")
	alice.opens(gpuNodes(0))

	whileLoggingIn(t, "dpkg --purge gpu-sessiond")
	alice.opens(allNodes)
	wantAlive(t, map[string]string{"her training": training})
	wantEqual(t, "the files, and PAM's bytes", root(t).run(everything), clean)
}
