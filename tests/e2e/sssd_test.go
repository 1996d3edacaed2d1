package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

const (
	slapdConf = `include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
moduleload /usr/lib/ldap/back_mdb.so
database mdb
maxsize 10485760
suffix dc=lab
rootdn cn=admin,dc=lab
rootpw lab
directory /var/lib/directory
`
	sssdConf = `[sssd]
services = nss, pam
domains = lab
[domain/lab]
id_provider = ldap
auth_provider = none
access_provider = simple
simple_allow_groups = research
ldap_uri = ldap://127.0.0.1
ldap_search_base = dc=lab
ldap_id_use_start_tls = false
case_sensitive = false
auto_private_groups = true
# So that each lookup asks the server, and SSSD soon notices what becomes of it.
entry_cache_timeout = 1
ldap_search_timeout = 1
ldap_opt_timeout = 1
ldap_network_timeout = 1
[nss]
memcache_timeout = 0
`
	ldapModify = "ldapmodify -x -H ldap://127.0.0.1 -D cn=admin,dc=lab -w lab"
)

// startDirectory serves erin, frank and grace through SSSD, with numbers as large as Active Directory's.
// erin is in "gpu admins", and SSSD lets in all but grace.
func startDirectory(t *testing.T) {
	t.Helper()
	if _, err := root(t).Run("command -v sssd"); err != nil {
		t.Skip("this system's tree has no SSSD")
	}
	var ldif strings.Builder
	ldif.WriteString("dn: dc=lab\nobjectClass: domain\n\n")
	for i, user := range []string{"erin", "frank", "grace"} {
		fmt.Fprintf(&ldif, "dn: uid=%s,dc=lab\nobjectClass: account\nobjectClass: posixAccount\ncn: %[1]s\n"+
			"uidNumber: %d\ngidNumber: %[2]d\nhomeDirectory: /\nloginShell: /bin/bash\n\n", user, 1500000001+i)
	}
	for i, group := range [][]string{{"gpu admins", "erin"}, {"research", "erin", "frank"}} {
		fmt.Fprintf(&ldif, "dn: cn=%s,dc=lab\nobjectClass: posixGroup\ngidNumber: %d\n", group[0], 1500000100+i)
		for _, member := range group[1:] {
			fmt.Fprintf(&ldif, "memberUid: %s\n", member)
		}
		ldif.WriteString("\n")
	}
	writeFile(t, "/root/slapd.conf", slapdConf)
	writeFile(t, "/root/directory.ldif", ldif.String())
	writeFile(t, "/etc/sssd/sssd.conf", sssdConf)
	root(t).run("mkdir /var/lib/directory")
	root(t).run("systemd-run --unit directory slapd -d 0 -f /root/slapd.conf -h ldap://127.0.0.1")
	root(t).await("%s -a -f /root/directory.ldif", ldapModify)
	root(t).run(`chmod 600 /etc/sssd/sssd.conf && sed -i -E 's/^(passwd|group|shadow):.*/& sss/' /etc/nsswitch.conf &&
		printf '%%s\n' 'account sufficient pam_localuser.so' \
			'account [default=bad success=ok user_unknown=ignore] pam_sss.so' >>/etc/pam.d/common-account &&
		systemctl start sssd`)
	root(t).await("id erin")
}

func TestAccountsFromSSSDAndItsServerGoingAway(t *testing.T) {
	inLab(t)
	startDirectory(t)
	setPolicy(t, "exempt.groups = ['GPU Admins']")
	root(t).run("sessiond doctor --user frank")
	j := submit(t, "frank", "--gres=gpu:1")
	erin := login(t, "erin")
	wantAllPlaced := func() {
		t.Helper()
		login(t, "frank").isIn(j)
		login(t, "erin").opens(allNodes)
		login(t, "bob").isConfined()
		root(t).run("sessiond policy reload && sessiond status")
		erin.opens(allNodes)
	}
	wantAllPlaced()

	t.Log("The server hangs, and SSSD goes on from its cache.")
	thaw := freeze(t, mainPID(t, "directory"))
	root(t).run("sessiond policy reload; true")
	erin.opens(allNodes)
	wantAllPlaced()

	t.Log("SSSD is gone too. Local users get in, and erin's open login keeps what it has.")
	root(t).run("systemctl stop sssd")
	login(t, "bob").isConfined()
	if said, _ := root(t).Run("sessiond policy reload"); strings.Contains(said, "knows no group") {
		t.Errorf("a lookup that failed is taken for a group that does not exist:\n%s", said)
	}
	erin.opens(allNodes)

	t.Log("Both are back, and erin has left the group.")
	thaw()
	root(t).run(`printf 'dn: cn=gpu admins,dc=lab\nchangetype: modify\ndelete: memberUid\n' | `+
		`%s && systemctl start sssd`, ldapModify)
	root(t).await("id erin | grep -v admins")
	login(t, "erin").isConfined()
	erin.comesToOpen(noNodes)
	root(t).await("sessiond status")
}

func TestTakeoverLeavesSSSDToSayWhoGetsIn(t *testing.T) {
	prepareSite(t)
	siteStack{
		account: "account sufficient pam_succeed_if.so quiet user ingroup [gpu admins]\n" + adoptRequired,
	}.install(t)
	startDirectory(t)
	whoGetsIn := func() string {
		return fmt.Sprint(slices.Sorted(maps.Keys(admitted(t, "bob", "erin", "frank", "grace"))))
	}
	j := submit(t, "grace", "--gres=gpu:1")
	wantEqual(t, "before", whoGetsIn(), "[bob erin]")
	root(t).run("sessiond enable")
	wantEqual(t, "after enable", whoGetsIn(), "[bob erin]")
	login(t, "erin").isConfined()
	cancel(t, j.id)
	j = submit(t, "frank", "--gres=gpu:1")
	login(t, "frank").isIn(j)
}
