package main

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// burst makes 100 logins at once, half of them Alice's, and counts those that fail or are not where they belong.
func burst(b *bench) {
	defer b.withAlicesJob()()
	defer b.useStack("ours")
	for _, stack := range []string{"stock", "ours"} {
		b.useStack(stack)
		var mu sync.Mutex
		var all sync.WaitGroup
		var failed, misplaced int
		start := time.Now()
		for i := range 100 {
			all.Go(func() {
				user, gpus, out := [...]string{"alice", "bob"}[i%2], [...]string{"2", "0"}[i%2], ""
				login, err := b.guest.Login(b.ctx, user, lab.PublicKey)
				if err == nil {
					defer login.Close()
					out, err = login.Run(countGPUs)
				}
				mu.Lock()
				defer mu.Unlock()
				if err != nil {
					failed++
				} else if out != gpus && stack == "ours" {
					misplaced++
				}
			})
		}
		all.Wait()
		fmt.Printf("%-52s %d failed, %d misplaced, in %.0f s\n", "100 logins at once, "+stack, failed, misplaced, time.Since(start).Seconds())
	}
}

const countGPUs = "/usr/local/bin/try-open /dev/nvidia[0-3] | grep -c open; true"

// load compares a login on a quiet machine with one beside 200 others and 100 jobs, and measures memory.
func load(b *bench) {
	const rounds = 12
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

// printPrivateMemory looks at the second of two logins, which shares the module's file with the first.
func (b *bench) printPrivateMemory() {
	defer b.useStack("ours")
	for _, c := range []contestant{stock, confined, adopted} {
		b.useStack(c.stack)
		first, second := b.login(c.user), b.login(c.user)
		private := b.root(`for pid in $(ps -o ppid= -p %s) $(pgrep -nf '^sessiond tether'); do cat /proc/$pid/smaps_rollup; done | awk '/^Private_/ { kb += $2 } END { print kb }'`, run(second, "echo $PPID"))
		fmt.Printf("%-52s %.1f MB\n", "private memory of sshd and tether, "+c.name, float64(number(private))/1024)
		first.Close()
		second.Close()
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
		b.root("for user in alice bob; do for _ in 1 2 3 4 5; do systemd-run --quiet --wait -E SESSIONS=50 pamsession bench $user true || exit; done & done; wait")
		fmt.Printf("%-52s %s\n", fmt.Sprintf("daemon, after %d transactions", done), b.daemonSize())
	}
	fmt.Println(b.root("sessiond metrics | grep '^sessiond_logins_total.* [1-9]'"))
}
