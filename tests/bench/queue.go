package main

import (
	"fmt"
	"strings"
	"time"
)

// waiter queues a real "sessiond book --wait" as user number $1, for 1 or 2 GPUs and 30 to 230 minutes.
const waiter = `waiter() { exec setpriv --reuid=$((20000 + $1)) --regid=65534 --clear-groups \
	sessiond book --wait --gpus $((1 + RANDOM % 2)) --for $((30 + RANDOM % 201))m; }; `

// joinQueue is "book --wait" until it has said its place. leaveQueue ends it.
const (
	joinQueue  = "exec 3< <(exec sessiond book --wait --gpus 2 --for 2h 2>&1); read -r line <&3; [[ $line = *queue* ]]"
	leaveQueue = "kill $!; cat <&3"
)

// queue times book, release and logins with long queues. Every waiter is a real process, as it would be in use.
func queue(b *bench) {
	const users, rounds, batch = 100, 20, 200
	b.setPolicy("mode = 'booking'")
	defer b.setPolicy("")
	b.root(`for i in $(seq %d); do echo "w$i:x:$((20000 + i)):65534::/:/bin/false"; done >>/etc/passwd`, users)
	defer b.root(`sed -i '/^w[0-9]*:/d' /etc/passwd`)
	b.login("bob").Close()
	alone := b.race(rounds, confined)[confined]
	alone.print("a login, no queue")

	for _, waiters := range []int{200, 2000} {
		b.root("sessiond book --gpus 4 --for 1d")
		for first := 1; first <= waiters; first += batch { // the lab limits how long one command may take
			b.root(`%s cd /tmp; for i in $(seq %d %d); do
				(RANDOM=$i; waiter $((1 + i %% %d))) >/dev/null 2>told.$i </dev/null &
				until [ -s told.$i ]; do sleep 0.005; done; done; rm told.*`, waiter, first, first+batch-1, users)
		}
		b.root(`test "$(sessiond metrics | awk '$1 == "sessiond_queue_length" { print $2 }')" = %d`, waiters)
		time.Sleep(5 * time.Second) // new waiters ask more often
		name := func(what string) string { return fmt.Sprintf("%s, %d waiters", what, waiters) }

		timed(b.guest.Root(), rounds, joinQueue, leaveQueue).print(name("book --wait"))
		waiting := b.race(rounds, confined)[confined]
		waiting.print(name("a login"))
		printRatio("  to no queue", waiting, alone)

		// Each release is hours early, so the whole queue moves up, and the next waiter gets the GPUs.
		var releases samples
		for range rounds {
			active := strings.Fields(b.root("tr -c 0-9 ' ' </run/sessiond/begun.json"))
			releases = append(releases, timed(b.guest.Root(), 1, "sessiond release "+active[0], "sleep 0.3")...)
		}
		releases.print(name("release"))

		b.root(`(while [ ! -e /tmp/stop ]; do %s; %s; sleep 0.5; done; rm /tmp/stop) >/dev/null 2>&1 &`, joinQueue,
			leaveQueue)
		changing := b.race(rounds, confined)[confined]
		b.root("touch /tmp/stop; while [ -e /tmp/stop ]; do sleep 0.1; done")
		changing.print(name("a login while the queue keeps changing"))
		printRatio("  to no queue", changing, alone)
		b.root(`systemctl stop sessiond; pkill -KILL -f '^sessiond book'
			rm /var/lib/sessiond/bookings.json; systemctl start sessiond`)
	}
}
