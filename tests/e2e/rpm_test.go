package e2e

import (
	"testing"
)

func TestRPMIsInstalledUpgradedAndRemovedByRPM(t *testing.T) {
	inBareLab(t)
	dist := t.TempDir()
	for _, version := range []string{"1.0", "1.1"} {
		makePackages(t, "rpm", version, dist)
		upload(t, dist+"/gpu-sessiond-"+version+"-1.x86_64.rpm", "/root/"+version+".rpm")
	}
	// PAM's directory gets Red Hat's name. rpm knows none of Debian's packages, so it cannot check what is required.
	root(t).run(`ln -s ../lib/x86_64-linux-gnu/security /usr/lib64/security && rpm --initdb &&
		printf 'account sufficient pam_localuser.so\naccount required pam_slurm_adopt.so\n' >>/etc/pam.d/sshd`)
	const rpm = "rpm --nodeps "
	wantText(t, root(t).run("rpm -qp --requires /root/1.0.rpm"), "glibc >= 2.", "pam")
	wantText(t, root(t).run("rpm -qpi /root/1.0.rpm"), maintainer, ": limit each login")
	// It owns no directory of another package's.
	root(t).run("! rpm -qpl /root/1.0.rpm | grep -v sessiond")
	files, installed := root(t).run(etcDigest), "find /usr -name '*sessiond*'"

	root(t).run(rpm + "-i /root/1.0.rpm")
	wantEqual(t, "/etc after the install", root(t).run(etcDigest), files)
	root(t).run("test -s %s && sessiond enable && sessiond doctor && "+rpm+"-V gpu-sessiond", policyFile)
	j := submit(t, "alice", "--gres=gpu:1")
	alice, bob := login(t, "alice"), login(t, "bob")
	alice.isIn(j)
	policy, daemon := root(t).run("cat %s", policyFile), mainPID(t, "sessiond")

	// The old package's removal scripts run after the new one's, and must leave the gate on.
	whileLoggingIn(t, rpm+"-U /root/1.1.rpm")
	wantText(t, bob.run("sessiond version"), "gpu-sessiond 1.1")
	wantEqual(t, "the policy", root(t).run("cat %s", policyFile), policy)
	wantEqual(t, "the daemon is the old one", mainPID(t, "sessiond") == daemon, false)
	alice.isIn(j)
	bob.isConfined()
	login(t, "alice").isIn(j)
	login(t, "dana").isRefused("you have no active jobs on this node")

	whileLoggingIn(t, rpm+"-e gpu-sessiond")
	bob.opens(allNodes)
	wantEqual(t, "/etc after the removal", root(t).run(etcDigest), files)
	wantEqual(t, "what is left in /usr", root(t).run("%s", installed), "")
	wantEqual(t, "the policy", root(t).run("cat %s", policyFile), policy)
	wantEqual(t, "what systemd knows of the unit", root(t).run("systemctl show --value -p LoadState sessiond"),
		"not-found")
}
