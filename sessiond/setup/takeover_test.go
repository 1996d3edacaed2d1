package setup

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// redHat has the shape of Red Hat's stacks, with places for the site's account lines: sshd's own, and all services'.
func redHat(own, shared string) fstest.MapFS {
	root := fstest.MapFS{}
	for name, text := range map[string]string{
		"sshd": "#%PAM-1.0\nauth substack password-auth\naccount required pam_nologin.so\n" +
			"account include password-auth\n" + own +
			"\nsession required pam_selinux.so open env_params\nsession include password-auth\n" +
			"session include postlogin\n",
		"su": "account include password-auth\naccount required pam_time.so\n",
		"password-auth": "account required pam_unix.so\n" + shared + "\n-session optional pam_systemd.so\n" +
			"session [success=1 default=ignore] pam_succeed_if.so service in crond quiet use_uid\n" +
			"session required pam_unix.so\n",
		"postlogin": "session [success=1 default=ignore] pam_succeed_if.so service !~ gdm* quiet\n" +
			"session [default=1] pam_lastlog.so nowtmp\nsession optional pam_lastlog.so silent\n",
		"slurm": "account sufficient pam_localuser.so\naccount required pam_slurm_adopt.so\n",
	} {
		root["etc/pam.d/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	return root
}

// enabled plans for the stacks, and puts the result in root.
func enabled(root fstest.MapFS, text string) (*plan, error) {
	p := &plan{root: root, text: policy.Text(text)}
	p.policy, _ = policy.Parse("", []byte(text))
	err := p.planStacks(context.Background())
	for _, c := range p.stacks {
		root[c.path[1:]] = &fstest.MapFile{Data: []byte(c.text())}
	}
	return p, err
}

const (
	required   = "account required pam_slurm_adopt.so"
	sufficient = "account sufficient pam_slurm_adopt.so"
	access     = "account sufficient pam_access.so\n"
)

func TestTakeoverKeepsWhatIsRefused(t *testing.T) {
	for _, c := range []struct {
		own, shared string
		want        string // without_job, several_jobs, adopt_failure, lookup_failure
		asks        bool
	}{
		{"", "", "confine newest confine confine", false},
		{required, "", "deny newest confine confine", true},
		{"", required, "deny newest confine confine", true},
		{"", sufficient + "\naccount required pam_access.so", "deny newest confine deny", true},
		{"account substack slurm", "", "deny newest confine confine", true},
		{"account required pam_slurm.so", "", "deny newest confine deny", true},
		{required + " \\\n  action_no_jobs=ignore", "", "confine newest confine confine", false},
		{access + "-" + required + " action_no_jobs=IGNORE action_unknown=deny " +
			"action_adopt_failure=deny action_generic_failure=deny # why",
			"", "confine deny deny deny", true},
		{"account optional pam_slurm_adopt.so action_unknown=deny", "", "confine confine confine confine", false},
		{sufficient, "", "confine newest confine confine", false},
		{sufficient + " action_no_jobs=ignore\naccount required pam_permit.so", "", "confine newest confine confine",
			false},
		{sufficient + "\naccount required pam_deny.so", "", "deny newest confine deny", true},
		{access + sufficient + "\n" + required, "", "deny newest confine confine", true},
		{"account [ success = 1 default=ignore ] pam_slurm_adopt.so\naccount requisite pam_exec.so /idle", "",
			"deny newest confine deny", true},
		{required + " service=other", "", "confine newest confine confine", false},
	} {
		root := redHat(c.own, c.shared)
		p, err := enabled(root, "")
		s := p.policy.Slurm
		if got := fmt.Sprintf("%s %s %s %s", p.policy.Login.WithoutJob, s.SeveralJobs, s.AdoptFailure,
			s.LookupFailure); err != nil || got != c.want {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
		sessions, _ := pamconf.Read(root, "sshd", pamconf.Session)
		if last := sessions[len(sessions)-1]; last.Module != pamconf.Module ||
			slices.Contains(last.Args, api.AskAccount) != c.asks {
			t.Errorf("%+v: the last line is %s", c, last.Text)
		}
		if len(p.policy.Exempt.Users)+len(p.policy.Exempt.Groups) > 0 {
			t.Errorf("%+v: exempts %v", c, p.policy.Exempt)
		}
		wantFinished(t, p, root)
	}
}

// wantFinished checks that a second enable finds nothing to do, and that disable leaves no trace.
func wantFinished(t *testing.T, p *plan, root fstest.MapFS) {
	t.Helper()
	if again, err := enabled(root, string(p.text)); err != nil || again.stacks != nil {
		t.Errorf("a second time: %+v, %v", again.stacks, err)
	}
	for _, c := range p.stacks {
		if restored, onlyACopy := withoutCopyMark(withoutModule(c.text())); restored != c.before ||
			onlyACopy == c.existed {
			t.Errorf("%q is left as %q", c.before, restored)
		}
	}
}

func TestStandInIgnoresRootAndOtherServicesWhereSuccessWouldMatter(t *testing.T) {
	root := redHat("", sufficient+"\naccount required pam_access.so")
	const want = "account sufficient pam_succeed_if.so quiet ruser != sessiond:no-job service = sshd uid ne 0 #"
	if _, err := enabled(root, ""); err != nil ||
		!strings.Contains(string(root["etc/pam.d/password-auth"].Data), want) {
		t.Errorf("got %v and:\n%s", err, root["etc/pam.d/password-auth"].Data)
	}
}

func TestTheDistributionsStacksAreCopiedAndNeverEdited(t *testing.T) {
	root := fstest.MapFS{}
	for name, file := range redHat("account include slurm", "") {
		root[strings.Replace(name, "etc", "usr/lib", 1)] = file
	}
	p, err := enabled(root, "")
	if err != nil || len(p.stacks) != 2 || p.stacks[0].path != "/etc/pam.d/sshd" ||
		p.stacks[1].path != "/etc/pam.d/slurm" {
		t.Fatalf("got %+v, %v", p.stacks, err)
	}
	wantFinished(t, p, root)
	if rest, onlyACopy := withoutCopyMark(withoutModule(p.stacks[0].text() + "# mine\n")); onlyACopy ||
		rest != p.stacks[0].before+"# mine\n" {
		t.Errorf("a copy that the admin has changed is left as %q", rest)
	}
}

func TestTakeoverYieldsToThePolicyAndSaysSo(t *testing.T) {
	p, err := enabled(redHat(required+" nodename=n1 join_container=false log_level=debug5", ""),
		"[login]\nwithout_job = 'confine'")
	if got := p.policy; err != nil || got.Login.WithoutJob != policy.Confine || got.Slurm.NodeName != "n1" ||
		got.Slurm.JoinContainer || got.LogLevel != policy.LogDebug ||
		!strings.Contains(p.notes[0], "changes who can log in") {
		t.Errorf("got %v, %q and:\n%s", err, p.notes, p.text)
	}
}

func TestStackThatIsNotUnderstoodIsNamed(t *testing.T) {
	for _, c := range []struct{ own, shared, policy, want string }{
		{"account [success=die default=ignore] pam_slurm_adopt.so", "", "",
			"sshd:5: with this line, a user who has a job can be refused"},
		{"", "account required pam_slurm.so", "", "password-auth:2: this line requires a Slurm job for su too"},
		{"", required + " service=*", "", "password-auth:2: this line requires a Slurm job for su too"},
		{"account [success=done ignore=ignore default=die] pam_slurm_adopt.so\naccount required pam_access.so", "", "",
			"sshd:5: replacing this line would change"},
		{"session optional pam_slurm_adopt.so", "", "",
			"sshd:5: gpu-sessiond can replace Slurm's module only"},
		{required, "", "mode = 'booking'", "sshd:5: this line requires a Slurm job"},
		{"session sufficient pam_sss.so", "", "", "sshd:5: this line can end the session stack early"},
	} {
		if _, err := enabled(redHat(c.own, c.shared), c.policy); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func FuzzEnableIsUndoneExactly(f *testing.F) {
	f.Add(access+required+" # a", "account sufficient pam_localuser.so")
	f.Add("account substack slurm\naccount [success=1 default=die] pam_slurm.so \\\n debug",
		sufficient+" action_no_jobs=ignore\r")
	f.Fuzz(func(t *testing.T, own, shared string) {
		root := redHat(own, shared)
		if p, err := enabled(root, ""); err == nil && !strings.Contains(own+shared, "sessiond") {
			wantFinished(t, p, root)
		}
	})
}
