package main

import (
	"fmt"
	"log"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// burst has 100 logins, half of them Alice's, give their passwords at the same moment, through each stack in turn.
func burst(b *bench) {
	const rounds = 7
	defer b.withAlicesJob()()
	defer b.useStack("ours")
	defer b.root("loginctl disable-linger alice bob")
	b.root("loginctl enable-linger alice bob") // their managers would stop between rounds
	var stock, ours burstTally
	for range rounds {
		b.useStack("stock")
		stock.add(b)
		b.useStack("ours")
		ours.add(b)
	}
	stock.times.print(fmt.Sprintf("100 logins at once, stock: %d failed", stock.failed.Load()))
	ours.times.print(fmt.Sprintf("100 logins at once, ours: %d failed, %d misplaced", ours.failed.Load(),
		ours.misplaced.Load()))
	printRatio("ours to stock", ours.times, stock.times)
}

// burstTally counts the logins that fail, and those that do not open exactly their job's GPUs.
type burstTally struct {
	times             samples
	failed, misplaced atomic.Int64
}

func (t *burstTally) add(b *bench) {
	b.root(`while loginctl --no-legend | grep -qwE 'alice|bob'; do sleep 0.2; done`)
	var all sync.WaitGroup
	start := make(chan struct{})
	for i := range 100 {
		user, gpus := [...]string{"alice", "bob"}[i%2], [...]string{"2", "0"}[i%2]
		prompted := make(chan struct{}, 2)
		all.Go(func() {
			login, err := b.guest.SlowLogin(b.ctx, user, func() { prompted <- struct{}{}; <-start })
			var out string
			if prompted <- struct{}{}; err == nil {
				defer login.Close()
				out, err = login.Run(countGPUs)
			}
			if err != nil {
				t.failed.Add(1)
				log.Print(err)
			} else if out != gpus {
				t.misplaced.Add(1)
			}
		})
		<-prompted // QEMU loses connections that come at once
	}
	began := time.Now()
	close(start)
	all.Wait()
	t.times = append(t.times, time.Since(began))
}

const countGPUs = "/usr/local/bin/try-open /dev/nvidia[0-3] | grep -c open; true"

// load compares a login on a quiet machine with one beside 200 others and 100 jobs, and measures memory.
func load(b *bench) {
	const rounds = 101
	defer b.withAlicesJob()()
	quiet := b.race(rounds, stock, confined, adopted)
	b.printPrivateMemory()

	b.submit("carol", "--array=1-99")
	check(lab.Poll(b.ctx, 10*time.Minute, func() error {
		_, err := b.guest.Root().Run(`sleep 2; test "$(pgrep -cxf 'sleep 1d')" = 100`)
		return err
	}))
	for i := range 200 {
		defer b.login([...]string{"alice", "bob", "admin", "dana"}[i%4]).Close()
	}
	busy := b.race(rounds, stock, confined, adopted)
	for _, c := range []contestant{stock, confined, adopted} {
		quiet[c].print(c.name + ", no logins and 1 job")
		busy[c].print(c.name + ", 200 logins and 100 jobs")
		if c != stock {
			fmt.Printf("%-52s %.1f ms, and then %.1f ms\n", "  added to stock",
				(quiet[c].median()-quiet[stock].median()).Seconds()*1e3,
				(busy[c].median()-busy[stock].median()).Seconds()*1e3)
		}
	}
	fmt.Printf("%-52s %s\n", "daemon, with 200 logins", b.daemonSize())
}

// printPrivateMemory adds up what a login's two sshds and its tether share with no other login: anonymous pages and
// page tables.
func (b *bench) printPrivateMemory() {
	defer b.useStack("ours")
	for _, c := range []contestant{stock, confined, adopted} {
		b.useStack(c.stack)
		login := b.login(c.user)
		private := b.root(`for pid in %s $(ps -o ppid= -p %[1]s) $(pgrep -nf '^sessiond tether'); do
			cat /proc/$pid/smaps_rollup /proc/$pid/status; done |
			awk '/^(Pss_Anon|VmPTE):/ { kb += $2 } END { print kb }'`, run(login, "echo $PPID"))
		fmt.Printf("%-52s %.1f MB\n", "private memory of a login, "+c.name, float64(number(private))/1024)
		login.Close()
	}
}

func (b *bench) daemonSize() string {
	sizes := strings.Fields(b.root(`cd /proc/$(systemctl show --value -p MainPID sessiond)
		awk '/^VmRSS/ { print $2 }' status; ls fd | wc -l
		sessiond metrics | sed -n 's/^sessiond_goroutines //p'`))
	return fmt.Sprintf("%.1f MB resident, %s descriptors, %s goroutines",
		float64(number(sizes[0]))/1024, sizes[1], sizes[2])
}

// leaks watches the daemon over 2,000 PAM transactions, half of them adopted.
func leaks(b *bench) {
	defer b.withAlicesJob()()
	check(b.guest.InstallTool(b.ctx, "pamsession"))
	b.root("echo session required pam_sessiond.so >/etc/pam.d/bench; systemctl restart sessiond")
	b.setPolicy("slurm.services = ['bench']")
	defer b.setPolicy("")
	for done := 500; done <= 2000; done += 500 {
		// Under a shell, since a stepd takes each child of init that it has ever had back into its job.
		b.root(`for _ in 1 2 3 4 5; do printf '%%s\n' alice bob |
			xargs -P2 -n1 systemd-run --quiet --wait -E SESSIONS=50 sh -c 'pamsession bench $0 true; exit' || exit
			done`)
		fmt.Printf("%-52s %s\n", fmt.Sprintf("daemon, after %d transactions", done), b.daemonSize())
	}
	fmt.Println(b.root("sessiond metrics | grep '^sessiond_logins_total.* [1-9]'"))
}
