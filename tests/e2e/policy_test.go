package e2e

import (
	"strings"
	"testing"
)

func TestReloadReachesOpenLogins(t *testing.T) {
	inLab(t)
	withAndWithoutPAMSystemd(t, func(t *testing.T, logind bool) {
		keepPolicy(t)
		alice, dana, bob := login(t, "alice"), login(t, "dana"), login(t, "bob")
		changePolicy(t, "\ufeff[exempt]\r\nusers = [\"alice\"]\r\ngroups = [\"directory-admins\"]\r\n")
		alice.opens(allNodes)
		dana.opens(allNodes)
		bob.opens(noNodes)
		if logind {
			wantOpened(t, alice.run("systemd-run --user --quiet --wait --pipe try-open"), allNodes)
		}
		wantText(t, bob.run("sessiond sessions | grep dana"), "exempt", "0,1,2,3")
		wantText(t, bob.run("sessiond policy show"), "users = ['alice']")

		writeFile(t, policyFile, "exempt.users = ['bob']")
		root(t).run("systemctl reload sessiond")
		alice.opens(noNodes)
		dana.opens(noNodes)
		bob.opens(allNodes)
		if logind {
			wantOpened(t, alice.run("systemd-run --user --quiet --wait --pipe try-open"), noNodes)
		}

		root(t).run("rm %s; kill -HUP %s", policyFile, mainPID(t, "sessiond"))
		bob.comesToOpen(noNodes)
	})
}

func TestExemptLoginIsNeitherAdoptedNorGreeted(t *testing.T) {
	inLab(t)
	setPolicy(t, "exempt.groups = ['directory-admins']")
	submit(t, "dana", "--gres=gpu:1")
	dana := login(t, "dana")
	wantEqual(t, "job", dana.run("echo $SLURM_JOB_ID"), "")
	dana.opens(allNodes)
	if screen := dana.screen("true"); strings.Contains(screen, "gpu-sessiond") {
		t.Errorf("got a greeting:\n%s", screen)
	}
}

func TestBadPolicyIsRefusedAndTheOldOneStays(t *testing.T) {
	inLab(t)
	setPolicy(t, "exempt.users = ['admin']")
	admin := login(t, "admin")
	writeFile(t, policyFile, "[exempt]\n\nuser = ['alice']\n")
	root(t).fails(1, "sessiond policy reload",
		policyFile+`:3: unknown key "exempt.user"; did you mean "users"`, "The policy in force is unchanged")
	root(t).fails(1, "systemctl reload sessiond")
	root(t).fails(1, "sessiond status", policyFile+":3:")
	admin.opens(allNodes)
	login(t, "alice").isConfined()
	wantText(t, admin.run("sessiond policy show"), "users = ['admin']")
}

func TestUnmanagedGPUIsOpenToAll(t *testing.T) {
	inLab(t)
	alice := login(t, "alice")
	changePolicy(t, "gpus.unmanaged = ['GPU-5ab5717e-0000-4000-8000-000000000000']")
	alice.opens(nodes(2))
	bob := login(t, "bob")
	wantText(t, bob.screen("true"), "has only unmanaged GPU 0")
	bob.opens(nodes(2))
	wantEqual(t, "status", bob.run("sessiond"), strings.Join([]string{
		"GPU MODEL                    MEMORY LOAD  WHOSE                 UNTIL",
		"0   Stand-in GPU                  -    -  open to all",
		"1   Stand-in GPU                  -    -  free",
		"2   Stand-in GPU                  -    -  free",
		"3   Stand-in GPU                  -    -  free",
	}, "\n"))

	root(t).run("rm /dev/nvidia0 /dev/nvidiactl /dev/nvidia-uvm") // as before the first CUDA program
	writeFile(t, policyFile, "gpus.unmanaged = ['00000000:00:11.0', '00:1f.0']\nexempt.users = ['nobody-here']")
	wantText(t, root(t).run("sessiond policy reload"), "this machine has no GPU 00:1f.0", `knows no user "nobody-here"`)
	alice.comesToOpen(nodes(0))

	changePolicy(t, "gpus.allow_control = true")
	alice.opens([]string{"/dev/nvidiactl"})
}

func TestPolicyThatIsEditedAndNotReloadedIsReported(t *testing.T) {
	inLab(t)
	alice := login(t, "alice")
	root(t).run("cp %s /root/good && echo '# a comment' >>%[1]s && sessiond status", policyFile)
	for _, c := range []struct{ edit, told string }{
		{"echo 'grace = \"9m\"' >>", "sudo sessiond policy reload"},
		{"rm", "has been changed"},
		{"echo '[' >>", "The policy in force is unchanged"},
	} {
		root(t).run("%s %s", c.edit, policyFile)
		alice.fails(1, "sessiond status", policyFile, c.told)
		alice.fails(1, "sessiond doctor", "fail  policy:")
		alice.run("sessiond metrics | grep '^sessiond_problems [1-9]'")
		root(t).run("cp /root/good %s && sessiond status", policyFile)
	}
	changePolicy(t, "strays.grace = '9m'")
	alice.run("sessiond status && sessiond doctor")
}
