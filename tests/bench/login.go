package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"time"
)

const sshTrue = "ssh -n -F none -i /root/key -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null " +
	"-oLogLevel=ERROR -oKexAlgorithms=curve25519-sha256 %s@127.0.0.1 true"

// prepareLogins gives root the lab's key, and a stack for sshd of each contestant's, in /root/stacks.
func (b *bench) prepareLogins() {
	key, err := os.Open(b.guest.KeyFile())
	check(err)
	defer key.Close()
	_, err = b.guest.Root().Feed("install -m 600 /dev/stdin /root/key", key)
	check(err)
	b.root(`mkdir -p /root/stacks; cd /root/stacks; cp /etc/pam.d/sshd ours
		sed '/pam_sessiond/d; /quiet uid eq 0/d' ours >stock
		sed '/^@include common-account/a account required pam_slurm_adopt.so' stock >pam_slurm_adopt
		echo MaxStartups 300 >/etc/ssh/sshd_config.d/bench.conf; systemctl reload ssh
		sed -i 's/CPUs=16/CPUs=128/' /etc/slurm/slurm.conf; systemctl restart slurmctld slurmd
		until sinfo -h -o %%T | grep -qx idle; do sleep 1; done`)
}

// useStack pauses the daemon for the other contestants, since it also works when logind starts a session.
func (b *bench) useStack(name string) {
	signal := "STOP"
	if name == "ours" {
		signal = "CONT"
	}
	b.root("cp /root/stacks/%s /etc/pam.d/sshd; systemctl kill --kill-who=main -s %s sessiond", name, signal)
}

func (b *bench) submit(user, flags string) {
	b.root("cd /; setpriv --reuid=%s --regid=%[1]s --init-groups sbatch -o /dev/null --wrap 'exec sleep 1d' %s",
		user, flags)
}

func (b *bench) awaitJobs(count int) {
	b.root(`until [ "$(sessiond job list | grep -c running)" = %d ]; do sleep 1; done`, count)
}

// contestant is a user who logs in through one of the stacks. Alice has a job, and Bob has none.
type contestant struct{ name, stack, user string }

var (
	stock    = contestant{"stock sshd", "stock", "bob"}
	confined = contestant{"confined", "ours", "bob"}
	peer     = contestant{"pam_slurm_adopt", "pam_slurm_adopt", "alice"}
	adopted  = contestant{"adopted", "ours", "alice"}
)

// race times a whole "ssh host true" inside the guest, taking the contestants in turn.
func (b *bench) race(rounds int, contestants ...contestant) map[contestant]samples {
	defer b.useStack("ours")
	times := map[contestant]samples{}
	for range rounds {
		for _, c := range contestants {
			b.useStack(c.stack)
			// The pause lets logind clear the last session away. A login ends on a tick of the kernel's clock, so after
			// a fixed pause all times would be whole ticks, and a median would move in steps of 4 ms.
			time.Sleep(200*time.Millisecond + rand.N(20*time.Millisecond))
			times[c] = append(times[c], timed(b.guest.Root(), 1, fmt.Sprintf(sshTrue, c.user), ":")...)
		}
	}
	return times
}

// withAlicesJob starts it, and both users' managers. It returns what ends all jobs.
func (b *bench) withAlicesJob() (end func()) {
	b.login("alice").Close()
	b.login("bob").Close()
	b.submit("alice", "--gres=gpu:2")
	b.awaitJobs(1)
	return func() { b.root(`scancel --partition=all; while [ "$(squeue -h)" ]; do sleep 1; done`) }
}

func login(b *bench) {
	defer b.withAlicesJob()()
	times := b.race(151, stock, confined, peer, adopted)
	for _, pair := range [][2]contestant{{stock, confined}, {peer, adopted}} {
		theirs, ours := pair[0], pair[1]
		times[theirs].print("ssh host true, " + theirs.name)
		times[ours].print("ssh host true, " + ours.name)
		printRatio(ours.name+" to "+theirs.name, times[ours], times[theirs])
	}
}

// neighbours times Alice's login beside another user's stepd that has never answered, and beside a user who floods
// the daemon.
func neighbours(b *bench) {
	const rounds = 20
	defer b.withAlicesJob()()
	quiet := b.race(rounds, adopted)[adopted]
	quiet.print("adopted")

	b.root("systemctl stop sessiond")
	b.submit("carol", "")
	stepd := b.root(`job=$(squeue -h -u carol -o %%A)
		until pgrep -f "^slurmstepd: \[$job.batch" >/dev/null; do sleep 0.5; done
		pgrep -f "^slurmstepd: \[$job.extern"`)
	b.root("kill -STOP %s; systemctl start sessiond", stepd)
	b.root("sessiond job list") // it returns once the daemon has found that stepd silent
	beside := b.race(rounds, adopted)[adopted]
	b.root("kill -CONT %s", stepd)
	beside.print("beside a silent stepd")
	printRatio("  to without", beside, quiet)

	// On two cores any busy user slows a login, so the flood is set against the same loops with a call that the bus
	// answers itself.
	carol := b.login("carol")
	defer carol.Close()
	var times [2]samples
	for range 2 {
		for i, call := range []string{
			"org.freedesktop.DBus / org.freedesktop.DBus GetId",
			"io.gpusessiond.Manager1 /io/gpusessiond/Manager1 io.gpusessiond.Manager1 GetStatus",
		} {
			run(carol, `for _ in $(seq 12); do
				setsid sh -c 'while :; do busctl call %s; done' >/dev/null 2>&1 & done`, call)
			if i == 1 { // until the burst that a user is allowed is used up
				run(carol, "until busctl call %s 2>&1 >/dev/null | grep -q 'a second'; do :; done", call)
			}
			times[i] = append(times[i], b.race(rounds/2, adopted)[adopted]...)
			b.root("pkill -u carol -f busctl")
		}
	}
	times[0].print("beside a user who floods the bus")
	times[1].print("beside one who floods the daemon")
	printRatio("  daemon to bus", times[1], times[0])
}
