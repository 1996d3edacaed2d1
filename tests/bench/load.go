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

// burst has 100 logins, half of them Alice's, give their passwords at the same moment. It counts
// those that fail, and those that are not where they belong.
func burst(b *bench) {
	const logins = 100
	defer b.withAlicesJob()()
	defer b.useStack("ours")
	for _, stack := range []string{"stock", "ours"} {
		b.useStack(stack)
		var all sync.WaitGroup
		var failed, misplaced atomic.Int64
		start := make(chan struct{})
		for i := range logins {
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
					failed.Add(1)
					log.Print(err)
				} else if out != gpus && stack == "ours" {
					misplaced.Add(1)
				}
			})
			<-prompted // QEMU loses connections that come at once
		}
		began := time.Now()
		close(start)
		all.Wait()
		fmt.Printf("%-52s %d failed, %d misplaced, in %.0f s\n", fmt.Sprintf("%d logins at once, %s", logins, stack), failed.Load(), misplaced.Load(), time.Since(began).Seconds())
	}
}

const countGPUs = "/usr/local/bin/try-open /dev/nvidia[0-3] | grep -c open; true"

// load compares a login on a quiet machine with one beside 200 others and 100 jobs, and measures memory.
func load(b *bench) {
	const rounds = 25
	defer b.withAlicesJob()()
	quiet := b.race(rounds, stock, confined, adopted)
	b.printPrivateMemory()

	b.root("cd /; setpriv --reuid=carol --regid=carol --init-groups sbatch -o /dev/null --array=1-99 --wrap 'exec sleep 1d'")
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
		printRatio("  busy to quiet", busy[c], quiet[c])
	}
	fmt.Printf("%-52s %s\n", "daemon, with 200 logins", b.daemonSize())
}

// printPrivateMemory adds up what a login's two sshds and its tether share with no other login: anonymous pages and page tables.
func (b *bench) printPrivateMemory() {
	defer b.useStack("ours")
	for _, c := range []contestant{stock, confined, adopted} {
		b.useStack(c.stack)
		login := b.login(c.user)
		private := b.root(`for pid in %s $(ps -o ppid= -p %[1]s) $(pgrep -nf '^sessiond tether'); do cat /proc/$pid/smaps_rollup /proc/$pid/status; done |
			awk '/^(Pss_Anon|VmPTE):/ { kb += $2 } END { print kb }'`, run(login, "echo $PPID"))
		fmt.Printf("%-52s %.1f MB\n", "private memory of sshd and tether, "+c.name, float64(number(private))/1024)
		login.Close()
	}
}

func (b *bench) daemonSize() string {
	sizes := strings.Fields(b.root(`cd /proc/$(systemctl show --value -p MainPID sessiond); awk '/^VmRSS/ { print $2 }' status; ls fd | wc -l
		sessiond metrics | sed -n 's/^sessiond_goroutines //p'`))
	return fmt.Sprintf("%.1f MB resident, %s descriptors, %s goroutines", float64(number(sizes[0]))/1024, sizes[1], sizes[2])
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
			xargs -P2 -n1 systemd-run --quiet --wait -E SESSIONS=50 sh -c 'pamsession bench $0 true; exit' || exit; done`)
		fmt.Printf("%-52s %s\n", fmt.Sprintf("daemon, after %d transactions", done), b.daemonSize())
	}
	fmt.Println(b.root("sessiond metrics | grep '^sessiond_logins_total.* [1-9]'"))
}
