package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// openOnRequest is a long-lived process that tries the GPUs whenever it is asked to.
func openOnRequest(t *testing.T, name string) (command string, opens func(want []string)) {
	t.Helper()
	undo(t, "pkill -f '[/]run/%s.sh'; rm /run/%[1]s.*", name)
	root(t).run("mkfifo -m 666 /run/%s.in /run/%[1]s.out; "+
		"echo 'while read -r _ </run/%[1]s.in; do /usr/local/bin/try-open >/run/%[1]s.out; done' >/run/%[1]s.sh", name)
	return fmt.Sprintf("/bin/sh /run/%s.sh", name), func(want []string) {
		t.Helper()
		wantOpened(t, root(t).run("echo >/run/%s.in; cat /run/%[1]s.out", name), want)
	}
}

func TestBookingReachesAllThatItsUserHasOpen(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	alice, bob := login(t, "alice"), login(t, "bob")
	wantText(t, alice.screen("true"), "this login has no GPU: you have no booking", "To get one: sessiond book")
	pane, paneOpens := openOnRequest(t, "pane")
	unit, unitOpens := openOnRequest(t, "unit")
	notebook, notebookOpens := openOnRequest(t, "notebook")
	alice.run("tmux new -d '%s'; systemd-run --user --quiet --collect %s", pane, unit)
	recipe := example(t, "docs/containers.md", "Other notebook servers", "sh")
	root(t).run("%s", strings.Replace(recipe, "jupyter lab", notebook, 1))
	everywhere := func(want []string) {
		t.Helper()
		alice.opens(want)
		paneOpens(want)
		unitOpens(want)
		notebookOpens(want)
		bob.opens(noNodes)
	}
	everywhere(noNodes)

	// The driver makes its nodes only on demand.
	root(t).run("rm /dev/nvidia-uvm %s", node(1))
	wantText(t, alice.run("sessiond book --gpu-ids 1,3 --for 90m"), "alice has GPUs 1,3 until ")
	everywhere(gpuNodes(1, 3))
	wantOpened(t, runByAt(t, "alice", "try-open"), gpuNodes(1, 3))
	wantOpened(t, runByCron(t, "alice", "try-open"), gpuNodes(1, 3))

	alice.Close()
	root(t).run("systemctl kill -s KILL sessiond")
	root(t).await("sessiond sessions")
	alice = login(t, "alice")
	wantText(t, alice.screen("sessiond sessions"), "this login has GPUs 1,3: booking 1 lasts until", "booked    1,3")
	everywhere(gpuNodes(1, 3))

	t.Run("without the daemon", func(t *testing.T) {
		setModuleOptions(t, "timeout=2s")
		stopDaemon(t)
		wantText(t, login(t, "alice").screen("true"), "this login has GPUs 1,3: sessiond is not running")
	})
	alice.run("sessiond release")
	everywhere(noNodes)
}

func TestRunGivesItsCommandThoseGPUsAlone(t *testing.T) {
	inLab(t)
	takeBookings(t, "gpus.unmanaged = ['00:13.0']\nexempt.users = ['admin']")
	alice := login(t, "alice")
	alice.run("sessiond book --gpu-ids 0")
	out := alice.run(`CUDA_VISIBLE_DEVICES=3 sessiond run --gpus 2 -- ` +
		`sh -c 'try-open; echo "visible=${CUDA_VISIBLE_DEVICES-unset}"'`)
	wantOpened(t, out, gpuNodes(1, 2))
	wantText(t, out, "visible=unset", "until the command ends")
	// Each starts as soon as the last has ended.
	alice.fails(7, "sessiond run --gpus 2 true && sessiond run --gpus 2 sh -c 'exit 7'")
	alice.fails(75, "sessiond run --gpus 3 true", "alice has GPU 0 until")
	wantOpened(t, alice.run("sessiond run --gpu-ids 0 try-open"), gpuNodes(0)) // her own, which she keeps
	alice.fails(127, "sessiond run no-such-program")
	wantOpened(t, login(t, "admin").run("sessiond run try-open"), gpuNodes(1))
	wantOpened(t, root(t).run("sessiond run try-open"), gpuNodes(1))

	bash := alice.start(true, "sessiond run --gpu-ids 2 -- bash --norc")
	bash.types("test -t 0 && echo on-a-$((1))-terminal; sh -c 'echo sleeping-$((1)); exec sleep 1h'\n")
	bash.prints("on-a-1-terminal", "sleeping-1")
	alice.run("sessiond book --gpu-ids 1") // which must not reach the run
	bash.types("\x03")
	alice.await("! pgrep -xf 'sleep 1h'")
	bash.types("try-open >~/opened; exit 3\n")
	bash.exits(3)
	wantOpened(t, alice.run("cat ~/opened; rm ~/opened"), gpuNodes(2))
	alice.comesToOpen(gpuNodes(0, 1, 3))

	killed := alice.start(false, "exec sessiond run --gpu-ids 2 -- hold")
	killed.prints("has GPU 2")
	root(t).await("systemctl restart sessiond && pkill -KILL -x hold")
	alice.comesToOpen(gpuNodes(0, 1, 3))
	wantText(t, alice.run("sessiond history --last 1"), "command ended")
}

func TestBusyGPUsAndTheQueue(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	alice, bob, carol := login(t, "alice"), login(t, "bob"), login(t, "carol")
	alice.run("sessiond book --gpus 3 --for 2h --note deadline")
	bob.fails(75, "sessiond book --gpus 2", "alice has GPUs 0,1,2 until", "deadline", "The earliest start is")
	bob.opens(noNodes) // all or nothing
	// The advice works as it is printed.
	wantText(t, bob.run(`eval "sessiond book --gpus 2 $(sessiond book --gpus 2 2>&1 | grep -o -- '--at "[^"]*"')"`),
		"bob has GPUs 0,1 from")
	alice.fails(75, "sessiond extend --by 1h", "bob has GPUs 0,1 from", "extend your booking only until")
	bob.run("sessiond release")
	alice.run("sessiond extend --by 1h")

	large := bob.start(false, "sessiond book --gpus 4 --wait")
	large.prints("number 1 in the queue, and will start by")
	carol.fails(75, "sessiond book --for 4h", "bob is in the queue for 4 GPUs") // though GPU 3 is free now
	carol.run("sessiond book --for 1h && sessiond release")                     // which delays nobody
	carol.fails(75, "sessiond book --gpus 2 --timeout 1s", "still busy after 1s")
	leaver := carol.start(false, "exec sessiond book --gpus 2 --wait --note leaver")
	leaver.prints("number 2 in the queue")
	last := carol.start(false, "sessiond run --gpus 3 --wait -- try-open")
	last.prints("number 3 in the queue")
	wantText(t, alice.run("sessiond status"), "1   bob wants 4 GPUs, and starts by")

	root(t).run("systemctl restart sessiond; pkill -KILL -f 'note [l]eaver'")
	last.prints("number 2 in the queue")
	alice.run("sessiond release")
	large.exits(0)
	bob.opens(allNodes)
	bob.run("sessiond release")
	last.exits(0)
	wantOpened(t, last.Printed(), gpuNodes(0, 1, 2))
}

func TestSecondInterruptEndsABookThatWaitsForAHungDaemon(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	alice := login(t, "alice")
	thaw := freeze(t, mainPID(t, "sessiond"))
	book := alice.start(false, "exec sessiond book")
	root(t).await(`busctl list --unique | grep -E ' sessiond +alice '`)
	root(t).await("! pkill -INT -xf 'sessiond book'")
	book.exits(130)
	thaw()
	wantText(t, alice.run("sessiond bookings"), "Nothing is booked")
}

func TestFiftyCallersRacingForFourGPUsGetFour(t *testing.T) {
	inLab(t)
	takeBookings(t, "")
	out := root(t).run(`cd /; for i in $(seq 10); do for user in alice bob carol admin dana; do
		{ setpriv --reuid=$user --regid=$user --clear-groups sessiond book >/dev/null 2>&1; echo $?; } & done; done |
		sort | uniq -c | xargs`)
	wantEqual(t, "how many callers had each exit status", out, "4 0 46 75")
	var gpus api.Indexes
	for _, b := range decode[api.Bookings](t, root(t).run("sessiond bookings --json")).Bookings {
		gpus = append(gpus, b.GPUs...)
	}
	wantEqual(t, "GPUs booked", gpus.String(), "0,1,2,3")
}

func TestLimitsAndWhatOnlyRootMayDo(t *testing.T) {
	inLab(t)
	root(t).run(`for command in book 'run true' 'extend --by 1h' release bookings history report; do
		sessiond $command 2>&1 | grep -q 'srun .*salloc' || { echo "$command does not point to Slurm"; exit 1; }; done`)
	takeBookings(t, example(t, "docs/booking.md", "Limits", "toml")+"[booking.groups.directory-admins]\nmax_gpus = 3\n")
	bob, dana := login(t, "bob"), login(t, "dana")
	bob.fails(1, "sessiond book --gpus 3", "your limit is 2")
	bob.fails(1, "sessiond book --for 2d", "at most 1d")
	bob.fails(1, "sessiond book --at 15d", "at most 14d ahead")
	bob.fails(1, "sessiond book --user dana", "only root")
	bob.fails(1, "sessiond job list", "sessiond book")
	dana.run("sessiond book --gpus 3")
	dana.fails(75, "sessiond book", "your limit is 3 GPUs at a time")
	dana.fails(1, "sessiond extend --by 1d", "at most 1d")
	bob.fails(1, "sessiond release 1", "belongs to dana")

	told := dana.terminal()
	root(t).run("sessiond release 1 && sessiond book --maintenance --gpu-ids 0 --for 30d && " +
		"sessiond book --user bob --gpus 3")
	told.prints("The administrator has released booking 1")
	bob.opens(gpuNodes(1, 2, 3))
	dana.opens(noNodes)
	dana.fails(75, "sessiond book --gpu-ids 0", "has GPU 0 for maintenance")
}

func TestTimesNotesAndReports(t *testing.T) {
	inLab(t)
	takeBookings(t, "booking.horizon = 0")
	journal := journalSince(t)
	alice := login(t, "alice")
	// The clocks there go forward in this night, so it has 11 hours.
	wantText(t, alice.run("TZ=Europe/Berlin sessiond book --at 2035-03-24 9pm --until 9:00"),
		"from Sat 2035-03-24 21:00 CET until Sun 2035-03-25 09:00 CEST")
	alice.fails(2, "sessiond book --for 2", "2 has no unit")
	alice.fails(1, "sessiond book --note "+strings.Repeat("x", 201), "limit of 200 characters")

	const shown = `=1+1\x1b[2J\nroot, "é"`
	alice.run(`sessiond book --gpus 2 --for 1.5h --note "$(printf '=1+1\033[2J\nroot, "é"')"`)
	wantText(t, alice.run("sessiond bookings --days 2"), shown, "GPU 1 ", "aa")
	wantText(t, root(t).await("%s -o cat | grep 'booking 2 was made'", journal), shown)
	alice.run("sessiond release")
	wantText(t, alice.run("sessiond history --csv"), `,released,"'=1+1\x1b[2J\nroot, ""é"""`)

	root(t).run(`cat >>/var/lib/sessiond/history.jsonl <<-'END'
		{"version":1,"id":90,"user":"bob","start":"2026-01-01T22:00:00Z","end":"2026-01-02T02:00:00Z",` +
		`"ending":"expired",` +
		`"gpus":[{"until":"2026-01-02T02:00:00Z"},{"until":"2026-01-02T00:30:00Z"}]}
		END`)
	wantEqual(t, "report", alice.run("sessiond report --since 2026-01-02 --until 2026-02-01 --csv"),
		"user,bookings,gpu_hours,busy_hours\nbob,1,2.50,")
}
