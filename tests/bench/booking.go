package main

import "fmt"

const history = "/var/lib/sessiond/history.jsonl"

// booking times "book" to the first open, and "status", with no history and with a long one.
func booking(b *bench) {
	const rounds, each, past = 4, 8, 100_000
	b.setPolicy("mode = 'booking'")
	defer b.setPolicy("")
	alice := b.login("alice")
	defer alice.Close()
	run(alice, "sessiond book --gpus 2 --note 'a note of some length' && sessiond release")
	b.root(`tail -n1 %s | awk '{ split($0, part, /"id":[0-9]+/)
		for (id = 1; id <= %d; id++) print part[1] "\"id\":" id + 1000 part[2] }' >/root/long`, history, past)
	defer b.root("rm /root/long %s", history)

	var books, statuses [2]samples
	for range rounds {
		for i, source := range []string{"/dev/null", "/root/long"} {
			b.root("cp %s %s; sync; systemctl restart sessiond; sessiond reap", source, history)
			books[i] = append(books[i], timed(alice, each, "sessiond book && try-open /dev/nvidia2 | grep -q open",
				"sessiond release")...)
			statuses[i] = append(statuses[i], timed(alice, each, "sessiond status", "sleep 0.3")...)
		}
	}
	for _, command := range []string{"history", "history --last 0 --json", "report"} {
		peak := run(alice, `sessiond %s >/dev/null &
			while now=$(grep VmHWM /proc/$!/status 2>/dev/null); do peak=$now; sleep 0.02; done
			wait $! && echo $peak`, command)
		fmt.Printf("%-52s %s\n", fmt.Sprintf("%s, %d past bookings", command, past), peak)
	}
	for _, c := range []struct {
		name  string
		times [2]samples
	}{{"book and first open", books}, {"status", statuses}} {
		c.times[0].print(c.name + ", no past bookings")
		c.times[1].print(fmt.Sprintf("%s, %d past bookings", c.name, past))
		printRatio(c.name+", long history to none", c.times[1], c.times[0])
	}
}
