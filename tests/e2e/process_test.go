package e2e

import (
	"strings"
	"testing"
)

// processState prints all that a process inherits and that Go's runtime would change.
// It runs programs directly, since a shell changes its own signals.
const processState = `cat /proc/self/limits; grep -E '^(Sig(Blk|Ign)|Umask|Cpus_allowed:|NoNewPrivs)' /proc/self/status; ls /proc/self/fd`

func TestModuleLeavesNoTraceInTheLogin(t *testing.T) {
	inLab(t)
	states := func(t *testing.T) (all []string) {
		for _, auth := range allAuths {
			all = append(all, loginBy(t, "alice", auth).run(processState))
		}
		return append(all, runByAt(t, "alice", processState))
	}
	for name, setLimits := range map[string]string{
		"with pam_limits":    `printf 'alice %s nofile %s\n' soft 2000 hard 9000 >>/etc/security/limits.conf`,
		"without pam_limits": `sed -i /pam_limits/d /etc/pam.d/sshd /etc/pam.d/atd`,
	} {
		t.Run(name, func(t *testing.T) {
			keep(t, "/etc/pam.d /etc/security/limits.conf")
			root(t).run("%s", setLimits)
			with := states(t)
			root(t).run("sed -i '/pam_sessiond/d; /quiet uid eq 0/d' /etc/pam.d/sshd /etc/pam.d/atd")
			for i, without := range states(t) {
				wantText(t, without, "Max open files", "SigIgn")
				wantEqual(t, "process state", with[i], without)
			}
		})
	}
}

func TestLoadingTheModuleDoesNotStartGo(t *testing.T) {
	inLab(t)
	admin := login(t, "root")
	admin.run("grep pam_sessiond.so /proc/$PPID/maps")
	wantEqual(t, "root's sshd", admin.run("grep Threads /proc/$PPID/status"), "Threads:\t1")
}

// The kernel would fill each such mapping up to 2 MB, at once or in the hours after.
func TestModuleLeavesNothingForHugePages(t *testing.T) {
	inGuest(t)
	sshd := root(t).run("ps -o ppid= -p %s", login(t, "alice").run("echo $PPID"))
	root(t).run(`grep -F '[always]' /sys/kernel/mm/transparent_hugepage/enabled && grep -q pam_sessiond.so /proc/%s/maps`, sshd)
	wantEqual(t, "mappings", root(t).run(`awk '/^[0-9a-f]+-/ { mapping = $0 } /^THPeligible: +1/ && mapping ~ / rw/ { print mapping }' /proc/%s/smaps`, sshd), "")
}

func TestLowAddressSpaceLimitIsNamed(t *testing.T) {
	inLab(t)
	root(t).run(`printf '%%s hard as %%s\n' alice 1000000 bob 2000000 >>/etc/security/limits.conf`)
	login(t, "alice").isRefused("limits.conf")
	bob := login(t, "bob")
	bob.isConfined()
	wantEqual(t, "ulimit -v", bob.run("ulimit -v"), "2000000")
}

func TestAnotherPAMApplicationOpensSessionsInTurn(t *testing.T) {
	inLab(t)
	installTool(t, "pamsession")
	writeFile(t, "/etc/pam.d/notebook", "session required pam_sessiond.so no-such-option\n")
	out := login(t, "root").run("pamsession notebook alice try-open")
	wantOpened(t, out, noNodes)
	wantEqual(t, "greetings", strings.Count(out, "this login has no GPU"), 1)
	root(t).await(`journalctl -t pamsession | grep 'ignoring "no-such-option"'`)

	stopDaemon(t) // root needs neither the daemon nor the jump
	wantOpened(t, login(t, "root").run("pamsession notebook root try-open"), allNodes)
}
