package main

import (
	"fmt"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// crowd adds sleeping processes, each with 8 descriptors, until there are about total.
func (b *bench) crowd(total int64) {
	const count = "ls /proc | grep -c '^[0-9]'"
	b.root("systemd-run --quiet --collect --slice=crowd -p TasksMax=infinity -p LimitNPROC=infinity "+
		"hold -c %d /etc/passwd /etc/group /etc/hosts /dev/zero /dev/full", total-number(b.root(count)))
	check(lab.Poll(b.ctx, 20*time.Minute, func() error {
		time.Sleep(2 * time.Second) // counting slows the guest down
		_, err := b.guest.Root().Run(fmt.Sprintf(`test "$(%s)" -ge %d`, count, total*99/100))
		return err
	}))
}

func (b *bench) endCrowd() {
	b.root("systemctl kill -s KILL crowd.slice; systemctl stop crowd.slice")
}

// idle measures the CPU time of a daemon that nobody asks anything.
func idle(b *bench) {
	const processes, period = 500, time.Minute
	b.crowd(processes)
	defer b.endCrowd()
	b.root("sessiond reap")
	used := b.root(`cd /proc/$(systemctl show --value -p MainPID sessiond)
		used() { cat task/*/schedstat | awk '{ sum += $1 } END { printf "%%.0f", sum }'; }
		before=$(used); sleep %.0f; echo $(($(used) - before))`, period.Seconds())
	fmt.Printf("%-52s %15.2f %% of a core\n", fmt.Sprintf("idle daemon, %d processes", processes),
		100*float64(number(used))/float64(period))
}

// scan times a whole process that makes one scan with nothing remembered, beside lsof.
func scan(b *bench) {
	check(b.guest.InstallTool(b.ctx, "scan"))
	b.root("systemctl stop sessiond; sysctl -q kernel.threads-max=100000")
	defer b.root("pkill -x hold; systemctl start sessiond")
	defer b.endCrowd()
	holder := b.root("hold -b /dev/nvidia0")
	var first samples
	for _, processes := range []int64{2_000, 20_000} {
		b.crowd(processes)
		var ours, lsof samples
		for range 5 {
			ours = append(ours, timed(b.guest.Root(), 1, `test "$(scan)" = `+holder, ":")...)
			if first == nil {
				lsof = append(lsof, timed(b.guest.Root(), 1, `test "$(lsof -w -t /dev/nvidia*)" = `+holder, ":")...)
			}
		}
		ours.print(fmt.Sprintf("one scan, %d processes", processes))
		if first == nil {
			first = ours
			lsof.print("lsof -t /dev/nvidia*")
			printRatio("lsof to scan", lsof, ours)
		} else {
			printRatio("ten times the processes", ours, first)
		}
	}
}
