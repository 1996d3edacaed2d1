package setup

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/pamconf"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// redHat has the shape of Red Hat's stacks, with a place for the site's own account lines.
func redHat(account, access string) fstest.MapFS {
	root := fstest.MapFS{}
	for name, text := range map[string]string{
		"pam.d/sshd": "#%PAM-1.0\nauth substack password-auth\naccount required pam_nologin.so\naccount include password-auth\n" + account +
			"\nsession required pam_selinux.so open env_params\nsession include password-auth\nsession include postlogin\n",
		"pam.d/password-auth": "account required pam_unix.so\n-session optional pam_systemd.so\n" +
			"session [success=1 default=ignore] pam_succeed_if.so service in crond quiet use_uid\nsession required pam_unix.so\n",
		"pam.d/postlogin": "session [success=1 default=ignore] pam_succeed_if.so service !~ gdm* quiet\n" +
			"session [default=1] pam_lastlog.so nowtmp\nsession optional pam_lastlog.so silent\n",
		"pam.d/local":          "account sufficient pam_localuser.so\n",
		"security/access.conf": access,
		"admins":               "# who may\nann\r\n\nbo\n",
	} {
		root["etc/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	return root
}

func planFor(root fstest.MapFS, text string) (*plan, change, error) {
	p := &plan{root: root, text: policy.Text(text)}
	p.policy, _ = policy.Parse("", []byte(text))
	c, err := p.planStack("sshd")
	return p, c, err
}

func TestTakeoverKeepsWhoIsRefusedAndWhoGetsPast(t *testing.T) {
	const adopt, wheel = "account required pam_slurm_adopt.so", "+:root:10.0.0.0/8\n+:carl:LOCAL\n+ : (wheel) ann : ALL\n-:ALL:ALL"
	for account, want := range map[string]string{
		"":    "confine newest confine confine [] []",
		adopt: "deny newest confine confine [] []",
		"-" + adopt + " action_no_jobs=IGNORE action_unknown=deny action_adopt_failure=deny action_generic_failure=deny # why": "confine deny deny deny [] []",
		"account optional pam_slurm_adopt.so action_unknown=deny":                                                              "confine confine confine confine [] []",
		"account sufficient pam_access.so\n" + adopt:                                                                           "deny newest confine confine [ann] [wheel]",
		"account sufficient pam_slurm_adopt.so action_no_jobs=ignore\naccount required pam_access.so":                          "deny newest confine deny [ann] [wheel]",
		"account sufficient pam_listfile.so item=user sense=allow onerr=fail file=/etc/admins\n" + adopt:                       "deny newest confine confine [ann bo] []",
		"account [success=1 default=ignore] pam_succeed_if.so quiet user ingroup ops\n" + adopt:                                "deny newest confine confine [] [ops]",
	} {
		root := redHat(account, wheel)
		p, c, err := planFor(root, "")
		if s := p.policy.Slurm; err != nil || fmt.Sprintf("%s %s %s %s %v", p.policy.Login.WithoutJob, s.SeveralJobs, s.AdoptFailure, s.LookupFailure, p.policy.Exempt.Users)+
			fmt.Sprint(" ", p.policy.Exempt.Groups) != want {
			t.Errorf("%q: got %v and:\n%s", account, err, p.text)
		}
		root["etc/pam.d/sshd"].Data = []byte(c.after)
		accounts, _ := pamconf.Read(root, "sshd", pamconf.Account)
		sessions, _ := pamconf.Read(root, "sshd", pamconf.Session)
		if accounts.Index(pamconf.SlurmAdopt) >= 0 || sessions.Index(pamconf.Module) != len(sessions)-1 || withoutModule(c.after) != c.before {
			t.Errorf("%q becomes:\n%s", account, c.after)
		}
	}
}

func TestTakeoverYieldsToThePolicy(t *testing.T) {
	p, _, err := planFor(redHat("account required pam_slurm_adopt.so nodename=n1 join_container=false log_level=debug5", ""), "[login]\nwithout_job = 'confine'")
	if got := p.policy; err != nil || got.Login.WithoutJob != policy.Confine || got.Slurm.NodeName != "n1" || got.Slurm.JoinContainer || got.LogLevel != policy.LogDebug {
		t.Errorf("got %v and:\n%s", err, p.text)
	}
}

func TestStackThatIsNotUnderstoodIsNamed(t *testing.T) {
	const adopt, access = "\naccount required pam_slurm_adopt.so", "account sufficient pam_access.so"
	for _, c := range []struct{ account, access, want string }{
		{"account include local" + adopt, "", "/etc/pam.d/local:1: it is not clear whom"},
		{access + adopt, "+:ann:ALL", "sshd:5: pam_access lets everyone past"},
		{access + adopt, "+:ann:10.0.0.1\n-:ALL:ALL", "access.conf:1: this rule"},
		{access + adopt, "+:@admins:ALL\n-:ALL:ALL", "access.conf:1: this rule"},
		{access + adopt, "-:bo:ALL\n+:(wheel):ALL\n-:ALL:ALL", "access.conf:1: this rule"},
		{"account sufficient pam_slurm_adopt.so\naccount required pam_sss.so", "", "sshd:6: it is not clear whom"},
		{"account [success=done default=die] pam_slurm_adopt.so", "", "has the control"},
		{adopt + " \\\n  disable_x11=1", "", "goes on in the next"},
		{"session sufficient pam_sss.so", "", "sshd:5: this line can end the session stack early"},
	} {
		if _, _, err := planFor(redHat(c.account, c.access), ""); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %s", c.account, err, c.want)
		}
	}
}

func FuzzEnableIsUndoneExactly(f *testing.F) {
	f.Add("account sufficient pam_access.so\naccount required pam_slurm_adopt.so # a", "-:ALL EXCEPT root (wheel):ALL")
	f.Fuzz(func(t *testing.T, account, access string) {
		if _, c, err := planFor(redHat(account, access), ""); err == nil && !strings.Contains(account, "sessiond") && withoutModule(c.after) != c.before {
			t.Errorf("%q is left as %q", c.before, withoutModule(c.after))
		}
	})
}
