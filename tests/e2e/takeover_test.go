package e2e

import (
	"testing"
)

func TestEnableWatchesFirstAndThenTakesOverFromPAMSlurmAdopt(t *testing.T) {
	inLab(t)
	root(t).run(`sessiond disable && rm %s &&
		printf '%%s\n' '+:(directory-admins):ALL' '-:ALL EXCEPT root:ALL' >>/etc/security/access.conf &&
		sed -i '/^@include common-account/a account sufficient pam_access.so\n`+
		`-account required pam_slurm_adopt.so action_adopt_failure=deny disable_x11=1' /etc/pam.d/sshd &&
		printf '#!/bin/sh\necho 00000000:00:13.0, Enabled\n' |
		install /dev/stdin /usr/local/bin/nvidia-smi`, policyFile)
	before := root(t).run(etcDigest)
	j := submit(t, "alice", "--gres=gpu:1")

	journal := journalSince(t)
	wantText(t, root(t).run("sessiond enable --audit"), "pam_slurm_adopt still decides", "in audit mode")
	watched := login(t, "alice")
	watched.opens(allNodes) // as pam_slurm_adopt leaves it beside pam_systemd
	root(t).await("%s -o cat | grep 'alice (sshd): would be adopted into job %s'", journal, j.id)
	audited := root(t).run("cat %s /etc/pam.d/sshd", policyFile)

	root(t).fails(1, "sessiond enable --audit=false", "GPU 3 (Stand-in GPU) drives a display", "--displays=open")
	root(t).fails(1, "SUDO_USER=admin sessiond enable --audit=false --displays=close",
		"a trial login as you, admin, was refused", "--exempt admin")
	wantEqual(t, "after the roll-back", root(t).run("cat %s /etc/pam.d/sshd", policyFile), audited)
	watched.opens(allNodes)

	root(t).run("SUDO_USER=admin sessiond enable --audit=false --displays=open --exempt admin")
	wantText(t, root(t).run("sessiond policy show"),
		"without_job = 'deny'", "adopt_failure = 'deny'", "x11 = false", "0000:00:13.0")
	watched.opens(gpuNodes(3))
	login(t, "alice").isIn(j)
	login(t, "bob").isRefused("you have no active jobs on this node")
	login(t, "dana").opens(gpuNodes(3))

	root(t).run("sessiond disable")
	wantEqual(t, "/etc after disable", root(t).run(etcDigest), before)
}

func TestEnforceFalseLiftsEveryFilterAndKillsNothing(t *testing.T) {
	inGuest(t)
	alice := login(t, "alice")
	journal := journalSince(t)
	setPolicy(t, killStrays+"enforce = false\nlogin.without_job = 'deny'")
	stray := alice.hold("", 0)
	root(t).await("%s -o cat | grep 'process %s .*enforce = false'", journal, stray)
	login(t, "bob").opens(allNodes)
	root(t).await("%s -o cat | grep 'bob (sshd): would be refused'", journal)
	wantAlive(t, map[string]string{"the stray": stray})
	changePolicy(t, "")
	alice.opens(noNodes)
	root(t).run("sessiond status") // which fails without the floor
}
