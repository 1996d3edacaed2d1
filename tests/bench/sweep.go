package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// sweep times how long a GPU lies between two runs of a sweep, and logins beside a sweep of the greatest size.
func sweep(b *bench) {
	const rounds = 20
	b.setPolicy("mode = 'booking'")
	defer b.setPolicy("")
	bob, carol := b.login("bob"), b.login("carol")
	defer bob.Close()
	defer carol.Close()
	const submit = `yes '%s' | head -n %d | sessiond run --detach --gpu-ids 0 --name bench --each -`
	const stamped = `echo ${EPOCHREALTIME/./} >>/run/stamps; sleep 0.3; echo ${EPOCHREALTIME/./} >>/run/stamps`

	for name, users := range map[string][]*lab.Login{"one user": {bob}, "two users in turn": {bob, carol}} {
		b.root("install -m 666 /dev/null /run/stamps")
		for _, user := range users {
			run(user, submit, stamped, rounds/len(users)+1)
		}
		for _, user := range users {
			run(user, "sessiond wait bench")
		}
		var gaps samples
		for stamps := strings.Fields(b.root("cat /run/stamps"))[1:]; len(stamps) > 1; stamps = stamps[2:] {
			gaps = append(gaps, time.Duration(number(stamps[1])-number(stamps[0]))*time.Microsecond)
		}
		gaps.print("from a run's end to the next's start, " + name)
	}

	alone := b.race(rounds, confined)[confined]
	alone.print("a login, no sweep")
	timed(carol, 1, fmt.Sprintf(submit, "sleep 1", api.MaxSweep), "true").print("submitting 10,000 lines")
	defer run(carol, "sessiond release --all")
	beside := b.race(rounds, confined)[confined]
	beside.print("a login beside them, while a run ends each second")
	printRatio("  to no sweep", beside, alone)
}
