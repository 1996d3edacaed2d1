package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// siteStack is a way in which sites set up Slurm's PAM modules.
type siteStack struct {
	name    string
	account string // lines for sshd's file, after the distribution's own
	more    string // a command, in /etc/pam.d
	jobless string // who of bob, dana and monitor gets in without a job
}

const (
	adoptRequired   = "account required pam_slurm_adopt.so\n"
	adoptSufficient = "account sufficient pam_slurm_adopt.so"
	strictly        = " action_adopt_failure=deny action_generic_failure=deny\n"
	byAccess        = "account sufficient pam_access.so\n"
	byList          = "account sufficient pam_listfile.so item=user sense=allow onerr=fail file=/etc/localusers\n"
)

var siteStacks = []siteStack{
	{name: "alone", account: "-" + adoptRequired},
	{name: "pam_access before", account: byAccess + "-account required pam_slurm_adopt.so" + strictly, jobless: "dana"},
	{
		name:    "pam_access after",
		account: adoptSufficient + strictly + "account required pam_access.so\n",
		jobless: "dana",
	},
	{
		name: "pam_access by origin", account: byAccess + adoptRequired, jobless: "bob",
		more: `printf '%s\n' '+:bob:127.0.0.0/8 10.0.2.0/24' '+:dana:192.0.2.0/24' '-:ALL:ALL' \
			>/etc/security/access.conf`,
	},
	{name: "a list before two lines", account: byList + adoptSufficient + "\n" + adoptRequired, jobless: "monitor"},
	{
		name:    "a list between two lines",
		account: "-" + adoptSufficient + " action_no_jobs=ignore\n-" + byList + "-" + adoptRequired, jobless: "monitor",
	},
	{name: "local users", account: "account sufficient pam_localuser.so\n" + adoptRequired, jobless: "bob monitor"},
	{
		name:    "system users",
		account: "account sufficient pam_usertype.so issystem\n" + adoptRequired,
		jobless: "monitor",
	},
	{
		name:    "adoption only",
		account: adoptSufficient + " action_no_jobs=ignore\naccount required pam_permit.so\n",
		jobless: "bob dana monitor",
	},
	{
		name: "a jump, and a continued line", jobless: "dana",
		account: "account [success=1 default=ignore] pam_succeed_if.so quiet user ingroup directory-admins\n" +
			"account required pam_slurm_adopt.so \\\n" + strictly,
	},
	{
		name: "the site's own script", jobless: "bob",
		account: "account [success=done ignore=ignore default=die] pam_slurm_adopt.so action_no_jobs=ignore" +
			strictly + "account requisite pam_exec.so quiet /usr/local/sbin/may-enter\n",
		more: `printf '#!/bin/sh\n[ $PAM_USER = bob ] || [ $PAM_USER = root ]\n' |
			install /dev/stdin /usr/local/sbin/may-enter`,
	},
	{
		name:    "in the file of all services",
		more:    "printf '" + byList + adoptRequired + "' >>common-account",
		jobless: "monitor",
	},
	{
		name: "sufficient in the file of all services", jobless: "dana",
		more: "printf '" + adoptSufficient + "\naccount required pam_access.so\n' >>common-account",
	},
	{
		name: "in a substack", account: "account substack slurm\n",
		more: "printf '" + byAccess + adoptRequired + "' >slurm", jobless: "dana",
	},
	{
		name: "only in /usr/lib/pam.d", account: byAccess + adoptRequired,
		more: "mkdir -p /usr/lib/pam.d && mv sshd /usr/lib/pam.d", jobless: "dana",
	},
	{
		name: "without pam_systemd", account: byAccess + adoptRequired, jobless: "dana",
		more: "sed -i /pam_systemd/d common-session",
	},
	{name: "pam_slurm", account: byAccess + "account required pam_slurm.so\n", jobless: "dana"},
}

// install puts the stack in the place of the last one. access.conf admits dana by her group, and the list has monitor.
// Both have admin.
func (s siteStack) install(t *testing.T) {
	t.Helper()
	root(t).run(`rm -rf /etc/pam.d /usr/lib/pam.d/sshd %s && cp -a /root/pam.d /etc`, policyFile)
	writeFile(t, "/etc/security/access.conf", "+:root admin (directory-admins):ALL\n-:ALL:ALL\n")
	writeFile(t, "/etc/localusers", "admin\nmonitor\n")
	writeFile(t, "/root/account", s.account)
	root(t).run("cd /etc/pam.d && sed -i '/^@include common-account/r /root/account' sshd\n%s", s.more)
}

// admitted returns the logins of those who get in. pam_slurm_adopt refuses before the session, and our module in it.
func admitted(t *testing.T, users ...string) map[string]shell {
	t.Helper()
	logins := map[string]shell{}
	for _, user := range users {
		if l, err := machine(t).Login(t.Context(), user, lab.PublicKey); err == nil {
			t.Cleanup(l.Close)
			if _, err := l.Run("true"); err == nil {
				logins[user] = shell{l, t}
			}
		}
	}
	return logins
}

// prepareSite gives a test a machine with the product installed, and not yet enabled.
func prepareSite(t *testing.T) {
	t.Helper()
	inBareLab(t)
	if err := machine(t).Install(t.Context()); err != nil {
		t.Fatal(err)
	}
	root(t).run("cp -a /etc/pam.d /root && useradd --system --home-dir / monitor")
	// OpenSSH 9.8 and later shuts out an address after a few of pam_slurm_adopt's refusals,
	// and all logins come from one.
	root(t).run(`if sshd -t -o PerSourcePenalties=no 2>/dev/null; then
		echo PerSourcePenalties no >/etc/ssh/sshd_config.d/penalties.conf && systemctl restart ssh; fi`)
}

func TestEnableTakesOverFromTheStacksThatSitesRun(t *testing.T) {
	prepareSite(t)
	jobs := map[string]job{"alice": submit(t, "alice", "--gres=gpu:1"), "admin": submit(t, "admin", "--gres=gpu:2")}
	users := []string{"admin", "alice", "bob", "dana", "monitor", "root"}
	const (
		files = "find /etc/pam.d /usr/lib/pam.d /etc/systemd/system -type f | sort | xargs md5sum"
		su    = "su bob -c true >/dev/null 2>&1; echo $?"
	)
	for _, stack := range siteStacks {
		t.Run(stack.name, func(t *testing.T) {
			whoGetsIn := func(when string) map[string]shell {
				t.Helper()
				logins, want := admitted(t, users...), strings.Fields("admin alice "+stack.jobless+" root")
				got := slices.DeleteFunc(slices.Clone(users),
					func(user string) bool { return logins[user].Login == nil })
				wantEqual(t, "who gets in "+when, fmt.Sprint(got), fmt.Sprint(want))
				return logins
			}
			stack.install(t)
			whoGetsIn("with Slurm's module")
			filesBefore, suBefore := root(t).run(files), root(t).run(su)

			wantText(t, root(t).run("sessiond enable"), "logs in to that job",
				"Only root and exempt users can open every GPU")
			undo(t, "sessiond disable")
			for user, l := range whoGetsIn("after enable") {
				if j, has := jobs[user]; has {
					l.isIn(j)
				} else if user == "root" {
					l.opens(allNodes)
				} else {
					l.isConfined()
				}
			}
			wantEqual(t, "su's exit status", root(t).run(su), suBefore)

			root(t).run("sessiond disable")
			wantEqual(t, "the files after disable", root(t).run(files), filesBefore)
		})
	}
}

func TestTheSitesListsGoOnDecidingWhoGetsInWithoutAJob(t *testing.T) {
	prepareSite(t)
	siteStack{account: byList + "account required pam_slurm_adopt.so" + strictly}.install(t)
	wantText(t, root(t).run("sessiond enable"), "still decide who can log in without a job", "file=/etc/localusers")
	root(t).run("sessiond doctor")
	const noJobs = "you have no active jobs on this node"

	login(t, "bob").isRefused(noJobs)
	root(t).run("echo bob >>/etc/localusers")
	for _, auth := range allAuths {
		loginBy(t, "bob", auth).isConfined()
		loginBy(t, "carol", auth).isRefused(noJobs)
	}
	wantText(t, login(t, "bob").screen("true"), "this login has no GPU: "+noJobs)

	t.Run("and while the daemon is down", func(t *testing.T) {
		stopDaemon(t)
		login(t, "bob").isConfined()
		login(t, "carol").isRefused("your jobs cannot be checked")
	})
	t.Run("but not in a script that hangs", func(t *testing.T) {
		keep(t, "/etc/pam.d/sshd")
		root(t).run(`printf '#!/bin/sh\n[ -z "$PAM_RUSER" ] || exec sleep 1h\n' | install /dev/stdin /root/hang &&
			sed -i 's|ask_account|& timeout=1s|; 1i account required pam_exec.so /root/hang' /etc/pam.d/sshd`)
		login(t, "bob").isRefused(noJobs)
	})
	t.Run("and root needs no module", func(t *testing.T) {
		keep(t, moduleFile)
		root(t).run("rm %s", moduleFile)
		login(t, "root").opens(allNodes)
	})
	root(t).run("sed -i /sessiond:no-job/d /etc/pam.d/sshd")
	root(t).fails(1, "sessiond doctor", "replaced pam_slurm_adopt is gone")
}

func TestEnableStopsWhereJobsWouldNotBeRecognised(t *testing.T) {
	prepareSite(t)
	siteStack{account: "account required pam_slurm.so\n"}.install(t)
	reconfigureSlurm(t, "sed -i /PrologFlags/d slurm.conf")
	root(t).fails(1, "sessiond enable", "users who have a job would be refused", "PrologFlags=Contain")
}
