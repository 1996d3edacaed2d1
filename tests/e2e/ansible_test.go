package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// withAnsible returns a login of admin's, with the manual's playbook, the package, and the role out of that package.
// Ansible reaches the machine as it would any other: by ssh, as admin, with sudo.
func withAnsible(t *testing.T) shell {
	t.Helper()
	inBareBox(t, lab.Ansible)
	const deb = "gpu-sessiond_1.0_amd64.deb"
	dist := t.TempDir()
	makePackages(t, "deb", "1.0", dist)
	upload(t, dist+"/"+deb, "/home/admin/"+deb)
	upload(t, machine(t).KeyFile(), "/home/admin/.ssh/id_ed25519")
	writeFile(t, "/home/admin/gpus.yml", example(t, "docs/fleet.md", "Set up nodes with Ansible", "yaml"))
	writeFile(t, "/home/admin/inventory", "[gpu_nodes]\nlab ansible_python_interpreter=/usr/bin/python3\n")
	writeFile(t, "/home/admin/.ansible.cfg", "[defaults]\ninventory = inventory\nhost_key_checking = false\n"+
		"roles_path = unpacked/usr/share/ansible/roles\ngathering = explicit\npipelining = true\n")
	root(t).run(`echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin && cd /home/admin &&
		dpkg-deb -x %s unpacked && chown -R admin . && chmod 600 .ssh/*`, deb)
	return login(t, "admin")
}

const (
	playbook    = "ansible-playbook gpus.yml"
	leastPolicy = "mode = \"slurm\"\ngpus.amd = false\n"
)

// withPolicy is the command that runs the playbook with another policy.
func withPolicy(policy string) string {
	return fmt.Sprintf(`%s -e '{"gpu_sessiond_policy": %q}'`, playbook, policy)
}

func TestAnsibleRoleSetsUpANodeAndThenChangesNothing(t *testing.T) {
	admin := withAnsible(t)
	check, apply, _ := strings.Cut(example(t, "docs/fleet.md", "Set up nodes with Ansible", "sh"), "\n")
	wantText(t, admin.run("%s", check), "changed=1 ", "The package would be installed")
	root(t).run("! ls /usr/bin/sessiond && ! ls /etc/sessiond && ! ls /var/cache/gpu-sessiond*")

	wantText(t, admin.run("%s", apply), `"check": "slurm-task-prolog"`, "failed=0")
	login(t, "alice").isConfined()
	login(t, "admin").opens(allNodes)
	root(t).run("grep -x lab /etc/sessiond/hosts")
	before := root(t).run("%s", footprint)
	wantText(t, admin.run("%s", apply), "changed=0 ")

	const exemptingBob = leastPolicy + `exempt.users = ["admin", "bob"]`
	wantText(t, admin.run("%s --check --diff", withPolicy(exemptingBob)), "changed=1 ", `+exempt.users`)
	admin.fails(2, withPolicy(exemptingBob+"\nenfroce = false"), ":4:", "enfroce")
	admin.fails(2, withPolicy("enforce = true")+" --check", "Start gpu_sessiond_policy with")
	admin.fails(2, withPolicy("mode = \"slurm\" # gpus.amd = true"), "Set gpus.amd in")
	wantEqual(t, "the machine", root(t).run("%s", footprint), before)

	daemon := mainPID(t, "sessiond")
	admin.run("%s", withPolicy(exemptingBob))
	login(t, "bob").opens(allNodes)
	wantEqual(t, "the daemon", mainPID(t, "sessiond"), daemon)

	// This one is valid, but would lock Ansible out.
	admin.fails(2, withPolicy(leastPolicy+`login.without_job = "deny"`), "a trial login as you, admin")
	wantEqual(t, "the policy", root(t).run("cat %s && sessiond status >/dev/null", policyFile), exemptingBob)
	login(t, "bob").opens(allNodes)

	root(t).run("%s", example(t, "docs/fleet.md", "Other configuration tools", "sh"))
}

func TestAnsibleRoleKeepsWhatPAMSlurmAdoptRefused(t *testing.T) {
	admin := withAnsible(t)
	// The package is there, as from a repository.
	root(t).run(`dpkg -i /home/admin/*.deb && sed -i /package_file/d /home/admin/gpus.yml && printf '%%s\n' \
		'account sufficient pam_succeed_if.so user = admin' 'account required pam_slurm_adopt.so' >>/etc/pam.d/sshd`)
	const files = "cat /etc/pam.d/sshd " + policyFile
	before := root(t).run(files)
	admin.fails(2, playbook, "Put them in gpu_sessiond_policy", `without_job = \"deny\"`)
	wantEqual(t, "the files", root(t).run(files), before)

	root(t).run(`sed -i '/mode = /a\        login.without_job = "deny"' /home/admin/gpus.yml && chmod 600 /dev/nvidia0`)
	admin.fails(2, playbook, `"check": "device-nodes"`, "chmod 666")
	login(t, "bob").isRefused("you have no active jobs on this node")

	root(t).run("chmod 666 /dev/nvidia0 && systemctl disable sessiond")
	wantText(t, admin.run(playbook+" --check"), "changed=1 ")
	root(t).run("! systemctl is-enabled sessiond")
}

func TestReleasedNodeIsUpgradedByTheRoleAndKeepsItsAMDGPUsOpen(t *testing.T) {
	commit := os.Getenv("RELEASED")
	if commit == "" {
		t.Skip(`"make compat" runs it`)
	}
	admin, dist := withAnsible(t), t.TempDir()
	onHost(t, "make -C ../../.build/release-"+commit+" deb VERSION=0.9 DIST="+dist)
	upload(t, dist+"/gpu-sessiond_0.9_amd64.deb", "/root/released.deb")
	addAMD(t, "load")
	root(t).run("dpkg -i /root/released.deb && sessiond enable")
	alice := login(t, "alice")

	admin.run("%s", withPolicy(""))
	wantText(t, root(t).run("sessiond version"), "gpu-sessiond 1.0")
	wantText(t, admin.run("%s", withPolicy("")), "changed=0 ", "sudo sessiond enable --amd")
	alice.opens(noNodes)
	wantEqual(t, "AMD nodes closed by the upgrade", alice.run(listClosedAMD), "")

	const managed = "mode = \"slurm\"\ngpus.amd = true\n"
	admin.fails(2, withPolicy(managed), "drives a display")
	wantEqual(t, "AMD nodes closed by the failed run", alice.run(listClosedAMD), "")
	admin.run("%s -e gpu_sessiond_doctor=false", withPolicy(managed+`gpus.unmanaged = ["e3:00.0"]`)) // Slurm lacks them
	alice.opensAMD()
}
