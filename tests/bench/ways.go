package main

import (
	"fmt"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// way is one in which a user's code gets to run. It returns how many GPUs opened, or "refused".
type way struct {
	name   string
	logind bool
	try    func(*bench) string
}

func bySSH(user string, auth lab.Auth, command string) func(*bench) string {
	return func(b *bench) string {
		login, err := b.guest.Login(b.ctx, user, auth)
		if err != nil {
			return "refused"
		}
		defer login.Close()
		if out, err := login.Run(command); err == nil {
			return out
		}
		return "refused"
	}
}

// later has root hand Bob's script to a service, and waits for its answer.
func later(handOver string) func(*bench) string {
	return func(b *bench) string {
		return b.root(`cd /; rm -f /tmp/count; echo '{ %s; } >/tmp/count' >/tmp/script; { %s; } >/dev/null 2>&1
			until [ -s /tmp/count ]; do sleep 0.2; done
			crontab -r -u bob 2>/dev/null; cat /tmp/count`, countGPUs, handOver)
	}
}

// ways prints which of the 4 GPUs really open. Alice has a job with 2, and Bob has none.
func ways(b *bench) {
	var all []way
	for _, logind := range []bool{true, false} {
		for _, auth := range []lab.Auth{lab.PublicKey, lab.Password, lab.KeyboardInteractive} {
			all = append(all, way{"job with 2, " + string(auth), logind, bySSH("alice", auth, countGPUs)})
		}
		all = append(all, way{"no job", logind, bySSH("bob", lab.PublicKey, countGPUs)})
	}
	all = append(all,
		way{"job with 2, user unit", true, bySSH("alice", lab.PublicKey,
			"env -u DBUS_SESSION_BUS_ADDRESS systemd-run --user -q --wait --pipe sh -c '"+countGPUs+"'")},
		way{"no job, cron", true, later(
			"echo '@reboot sh /tmp/script' | crontab -u bob -; rm -f /run/crond.reboot; systemctl restart cron")},
		way{"no job, at", true, later("setpriv --reuid=bob --regid=bob --init-groups at -f /tmp/script now")})

	defer b.withAlicesJob()()
	const dropIn = "/run/systemd/system/ssh.service.d"
	const restart = "; systemctl daemon-reload; systemctl restart ssh"
	rows := make([]string, len(all))
	b.root("cp /etc/pam.d/common-session /root/stacks; sessiond disable")
	for _, c := range []struct{ on, off string }{
		{":", ":"},
		{
			"mkdir " + dropIn + `; printf '[Service]\nDeviceAllow=char-[!n]* rw\n' >` + dropIn + "/gpus.conf" + restart,
			"rm -r " + dropIn + restart,
		},
		{"cp /root/stacks/pam_slurm_adopt /etc/pam.d/sshd", "cp /root/stacks/stock /etc/pam.d/sshd"},
		{"sessiond enable", ":"},
	} {
		b.root("%s", c.on)
		for i, w := range all {
			b.root("sed '%s' /root/stacks/common-session >/etc/pam.d/common-session",
				map[bool]string{false: "/pam_systemd/d"}[w.logind])
			rows[i] += " " + w.try(b) + " |"
		}
		b.root("%s", c.off)
	}
	fmt.Println("| Way in | pam_systemd | stock | DeviceAllow on sshd | pam_slurm_adopt | gpu-sessiond |")
	for i, w := range all {
		fmt.Printf("| %s | %s |%s\n", w.name, map[bool]string{true: "yes", false: "no"}[w.logind], rows[i])
	}
}
