// Package tests checks "make install" and "make uninstall".
package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestInstallAndUninstall(t *testing.T) {
	stage := t.TempDir()
	run := func(name string, args ...string) (string, error) {
		out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
		return string(out), err
	}
	runMake := func(target string) (string, error) {
		return run("make", "-C", "..", target, "DESTDIR="+stage, "PREFIX=/usr", "PAMDIR=/pam")
	}
	wantFiles := func(want string) {
		t.Helper()
		got, err := run("sh", "-c", `cd "$0" && find . ! -type d | LC_ALL=C sort | xargs`, stage)
		if err != nil || got != want+"\n" {
			t.Errorf("got files %s (%v), want %s", got, err, want)
		}
	}

	if out, err := runMake("install"); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	const role = "./usr/share/ansible/roles/gpu_sessiond/"
	wantFiles("./pam/pam_sessiond.so ./usr/bin/sessiond ./usr/lib/systemd/system/sessiond-docker.service " +
		"./usr/lib/systemd/system/sessiond-docker.socket ./usr/lib/systemd/system/sessiond.service " +
		"./usr/libexec/sessiond/task-prolog ./usr/libexec/sessiond/task-prolog-uuids " +
		role + "defaults/main.yml " + role + "meta/main.yml " + role + "tasks/check_policy.yml " +
		role + "tasks/doctor.yml " + role + "tasks/enable.yml " + role + "tasks/install.yml " +
		role + "tasks/main.yml ./usr/share/bash-completion/completions/sessiond " +
		"./usr/share/dbus-1/system.d/io.gpusessiond.Manager1.conf " +
		"./usr/share/fish/vendor_completions.d/sessiond.fish " +
		"./usr/share/man/man1/sessiond.1.gz ./usr/share/man/man5/sessiond-policy.5.gz " +
		"./usr/share/man/man8/pam_sessiond.8.gz " +
		"./usr/share/sessiond/alerts.yml ./usr/share/sessiond/jupyterhub.py ./usr/share/sessiond/policy.toml " +
		"./usr/share/zsh/site-functions/_sessiond")
	if out, err := run("sh", "-c", `! grep -rlF "$(cd .. && pwd)" "$0"`, stage); err != nil {
		t.Errorf("installed files name the checkout:\n%s", out)
	}
	unit, _ := os.ReadFile(stage + "/usr/lib/systemd/system/sessiond.service")
	if !strings.Contains(string(unit), "ExecStart=/usr/bin/sessiond daemon") {
		t.Errorf("the unit does not follow PREFIX:\n%s", unit)
	}

	stack := filepath.Join(stage, "etc/pam.d/sshd")
	if out, err := run("install", "-D", "../etc/pam-session", stack); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if out, err := runMake("uninstall"); err == nil || !strings.Contains(out, "sessiond disable") {
		t.Errorf("uninstall went ahead while PAM used the module:\n%s", out)
	}
	if err := os.Remove(stack); err != nil {
		t.Fatal(err)
	}
	if out, err := runMake("uninstall"); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	wantFiles("")
}
