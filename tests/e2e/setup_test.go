package e2e

import (
	"testing"
)

const etcDigest = "find /etc/pam.d /etc/systemd/system | sort | xargs md5sum 2>&1; true"

func TestEnableAndDisableReachOpenLogins(t *testing.T) {
	inLab(t)
	before := login(t, "bob")
	root(t).run("systemctl stop sessiond; sessiond disable")
	before.opens(allNodes)
	root(t).run("! grep -r sessiond /etc/pam.d && " +
		"! find /etc/systemd /run/systemd/system.control | grep -E 'sessiond|DeviceAllow'")
	wantEqual(t, "what dpkg finds changed",
		root(t).run("dpkg --verify openssh-server cron at login | grep pam.d; true"), "")

	// Installing changes nothing.
	disabled := root(t).run(etcDigest)
	if err := machine(t).Install(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantEqual(t, "/etc", root(t).run(etcDigest), disabled)
	// So that her slice starts without any rule.
	root(t).run("loginctl terminate-user carol; systemctl stop user-1002.slice")
	carol := login(t, "carol")
	carol.opens(allNodes)
	carol.fails(1, "sessiond enable", "sudo sessiond enable")
	carol.fails(1, "sessiond status", "sessiond is not running")

	root(t).run("rm %s", policyFile)
	wantText(t, root(t).run("sessiond enable"), `mode = "slurm"`, "found 4 GPUs", "/etc/pam.d/sshd", "/etc/pam.d/cron")
	for _, open := range []shell{before, carol} {
		open.opens(noNodes)
		wantOpened(t, open.run("systemd-run --user --quiet --wait --pipe try-open"), noNodes)
	}
	enabled := root(t).run(etcDigest)
	root(t).run("sessiond enable")
	wantEqual(t, "/etc after a second enable", root(t).run(etcDigest), enabled)

	slow, err := machine(t).SlowLogin(t.Context(), "bob", func() {
		root(t).run("sessiond disable && sessiond disable")
	})
	if err != nil {
		t.Fatal(err)
	}
	defer slow.Close()
	wantText(t, shell{slow, t}.run("try-open"), "/dev/nvidia0 open")
	root(t).await("journalctl -t sessiond -n5 | grep 'bob (sshd): exempt: gpu-sessiond was disabled'")
	carol.opens(allNodes)
	wantOpened(t, carol.run("systemd-run --user --quiet --wait --pipe try-open"), allNodes)
	wantEqual(t, "/etc after disable", root(t).run(etcDigest), disabled)
}

func TestEnableThatFailsChangesNothing(t *testing.T) {
	inLab(t)
	root(t).run("sessiond disable")
	alice := login(t, "alice")
	for _, c := range []struct{ file, damage, told string }{
		{moduleFile, "rm", "make install"},
		{moduleFile, "echo damaged >", "a trial login as nobody was refused"},
		{"/etc/pam.d/common-session", "echo session sufficient pam_permit.so >>", "session required pam_sessiond.so"},
		{policyFile, "echo nonsense >", policyFile + ":1:"},
		{
			"/usr/local/lib/systemd/system/sessiond.service",
			"sed -i 's|^ExecStart=.*|ExecStart=/bin/false|'",
			"journalctl -u sessiond.service",
		},
	} {
		t.Run(c.damage, func(t *testing.T) {
			keep(t, c.file)
			// sshd has the old module mapped.
			root(t).run("cp -p %s %[1]s.new && mv %[1]s.new %[1]s && %s %[1]s", c.file, c.damage)
			before := root(t).run(etcDigest)
			root(t).fails(1, "sessiond enable", c.told)
			wantEqual(t, "/etc", root(t).run(etcDigest), before)
			alice.opens(allNodes)
		})
	}
	login(t, "bob").opens(allNodes)
}

func TestRebootLeavesNoGap(t *testing.T) {
	inLab(t)
	setPolicy(t, "exempt.users = ['admin']")
	writeFile(t, "/etc/systemd/user/at-boot.service", "[Service]\nType=oneshot\n"+
		"ExecStart=/bin/sh -c 'until [ -e /dev/nvidia-uvm ]; do sleep 0.2; done; "+
		"try-open >%t/new; mv %t/new %t/at-boot'\n"+
		"[Install]\nWantedBy=default.target\n")
	root(t).run("systemctl --global enable at-boot && loginctl enable-linger carol admin")
	if err := machine(t).Reboot(t.Context()); err != nil {
		t.Fatal(err)
	}

	wantOpened(t, root(t).await("cat /run/user/1002/at-boot"), noNodes)
	wantOpened(t, root(t).await("cat /run/user/1003/at-boot"), allNodes)
	root(t).run(`at() { systemctl show --value -p "$1"TimestampMonotonic "$2"; }
		test "$(at ActiveEnter sessiond)" -le "$(at ExecMainStart systemd-user-sessions)"`)
	j := submit(t, "alice", "--gres=gpu:2")
	withAndWithoutPAMSystemd(t, func(t *testing.T, _ bool) {
		login(t, "alice").isIn(j)
		login(t, "bob").isConfined()
		login(t, "root").opens(allNodes)
	})
}

func TestFloorHoldsWithNoDaemonAndNoModule(t *testing.T) {
	inLab(t)
	stopDaemon(t)
	root(t).run("sed -i '/pam_sessiond/d; /quiet uid eq 0/d' /etc/pam.d/sshd")
	root(t).run("useradd --uid 4000 --home-dir / newcomer")
	newcomer := login(t, "newcomer")
	newcomer.opens(noNodes)
	wantOpened(t, newcomer.run("try-open /dev/dri/card* /dev/fuse"), []string{"/dev/fuse"})
}

func TestBookingMakesTheNodeForUVMsTools(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	const tools = "/dev/nvidia-uvm-tools"
	root(t).run("test ! -e %s", tools)
	alice := login(t, "alice")
	alice.book("--gpu-ids 0")
	wantEqual(t, "its number", root(t).run("stat -c %%t:%%T %s", tools), root(t).run("stat -c %%t:1 /dev/nvidia-uvm"))
	wantEqual(t, "for alice", alice.run("try-open %s", tools), tools+" open")
	wantEqual(t, "for bob", login(t, "bob").run("try-open %s", tools), tools+" EPERM")
}
