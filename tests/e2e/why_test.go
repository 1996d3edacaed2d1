package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// explained checks the output of "sessiond why --json":
// the kernel's GPUs, the rule, the puzzles' kinds and the command.
func explained(t *testing.T, output, want string) {
	t.Helper()
	e := decode[api.Explanation](t, output[max(0, strings.Index(output, "{")):strings.LastIndex(output, "}")+1])
	var kinds []string
	for _, puzzle := range e.Puzzles {
		kinds = append(kinds, puzzle.Kind)
	}
	if got := strings.TrimSpace(fmt.Sprintf("%s; %s; %v; %s", e.GPUs.Phrase(), e.Rule, kinds, e.Command)); got != want {
		t.Errorf("got %q, want %q, in:\n%s", got, want, output)
	}
}

func TestWhyKnowsThePuzzlesOfASlurmNode(t *testing.T) {
	inLab(t)
	const why = "/usr/local/bin/sessiond why --json" // Debian 14's sudo does not look there
	writeFile(t, "/etc/sudoers.d/alice", "alice ALL=(ALL) NOPASSWD: ALL\n")
	old := login(t, "alice")
	explained(t, old.run(why), "no GPU; scope; []; srun --gres=gpu:1 --pty bash")
	explained(t, old.run("systemd-run --user --quiet --wait --pipe "+why),
		"no GPU; floor; []; srun --gres=gpu:1 --pty bash")
	explained(t, old.run("sudo "+why), "no GPU; scope; [sudo]; srun --gres=gpu:1 --pty bash")
	inSalloc := old.run("salloc -Q --gres=gpu:1 "+
		"sh -c 'until sessiond job list | grep -q running; do sleep 0.2; done; %s'", why)
	wantText(t, inSalloc, `"kind": "salloc"`, "sessiond attach ")
	shell := old.start(false, "echo ready; read -r _; "+why+"; true")
	shell.prints("ready")
	pane := old.run("tmux new -d -P -F '#{pane_pid}' hold")

	j := submit(t, "alice", "--gres=gpu:2")
	attach := "sessiond attach " + j.id
	shell.types("\n")
	shell.exits(0)
	explained(t, shell.Printed(), "no GPU; scope; [older-shell]; "+attach)
	explained(t, old.run(why), "no GPU; scope; [shared-connection]; "+attach)

	joined := login(t, "alice")
	wantText(t, joined.run("%s %s", why, pane), `"gpus": []`, `"kind": "multiplexer"`, attach)
	explained(t, joined.run(why), j.gpus().Phrase()+"; job; [];")
	explained(t, joined.run("CUDA_VISIBLE_DEVICES=3 "+why), j.gpus().Phrase()+"; job; [environment];")
	explained(t, root(t).run(why+" alice"), j.gpus().Phrase()+"; job; [job];")
	afterSu := "no GPU; scope; [sudo]; " + attach
	if platform.CgroupV1 { // where logind still knows the login, and opens no other session
		afterSu = j.gpus().Phrase() + "; job; [];"
	}
	explained(t, joined.run("sudo su - alice -c '%s'", why), afterSu)
	wantText(t, root(t).run("sessiond why games"), "games's next login", "Reason: it is not inside a Slurm job")
	explained(t, root(t).run(why), "GPUs 0,1,2,3; exemption; [];")
	explained(t, root(t).run("systemd-run --quiet --wait --pipe --uid=bob "+why), "GPUs 0,1,2,3; none; [];")
	old.fails(1, "sessiond why 1", "only root may ask about another user")

	wantText(t, old.run("sessiond status"), "alice, job "+j.id)
	root(t).run("scontrol update job=%s TimeLimit=90", j.id)
	end := root(t).run("SLURM_TIME_FORMAT='%%b %%d %%H:%%M' squeue -h -j %s -o %%e", j.id)
	old.await("sessiond status | grep '^%d .*alice, job %s  *%s$'", j.gpus()[0], j.id, end)
}

// steady replaces what differs from run to run.
func steady(screen string) string {
	for _, varies := range [][2]string{
		{`\w{3} \d{4}-\d\d-\d\d \d\d:\d\d UTC`, "Day YYYY-MM-DD hh:mm UTC"},
		{`(\w{3} |\d{4}-\d\d-)\d\d \d\d:\d\d`, "Mon DD hh:mm"}, {`(?m)^      \d+ `, "      PID "},
		{`\n      ([a-z(])`, " $1"}, // where a holder's line wraps depends on the digits of its PID
	} {
		screen = regexp.MustCompile(varies[0]).ReplaceAllString(screen, varies[1])
	}
	return screen
}

func TestStatusAndWhyOnABookedMachine(t *testing.T) {
	inGuest(t)
	takeBookings(t, "gpus.unmanaged = ['00:13.0']")
	root(t).run(`cat >/usr/local/bin/nvidia-smi <<-'END'
		#!/bin/sh
		[ ! -e /run/smi-hangs ] || exec sleep 3602
		printf '00000000:00:%%s.0, %%s\n' 10 '40960, 81920, 97' 11 '512, 81920, 0' 12 '0, 81920, [N/A]'
		END
		chmod +x /usr/local/bin/nvidia-smi`)
	alice, bob := login(t, "alice"), login(t, "bob")
	alice.run("sessiond book --gpu-ids 0 --for 2h && hold -b -n python -c 3 %s", node(0))
	holdAsService(t, "stray", "--uid=carol", `hold -n "$(printf 'a\033[2J\nb')" `+node(1))
	bob.start(false, "sessiond book --gpus 3 --wait").prints("in the queue")

	wantEqual(t, "status", steady(bob.run("sessiond status"))+"\n",
		steady(example(t, "docs/status.md", "status", "text")))
	wantEqual(t, "why", steady(alice.run("CUDA_VISIBLE_DEVICES=1 sessiond why"))+"\n",
		steady(example(t, "docs/status.md", "why", "text")))
	explained(t, bob.run("sessiond why --json"), "GPU 3; scope; [not-yet]; sessiond book")
	wantText(t, bob.run("sessiond metrics"),
		"sessiond_queue_length 1", `sessiond_gpus{state="claimed"} 1`, `sessiond_logins_total{outcome="confined"} `)
	if all := bob.run("sessiond status --json"); strings.Contains(all, "-c 3") {
		t.Errorf("another user's command line is shown:\n%s", all)
	}

	wantText(t, bob.screen("sessiond status"), "\x1b[32m2 ")
	if screen := bob.screen("NO_COLOR=1 sessiond status"); strings.Contains(screen, "\x1b[32m") {
		t.Errorf("colour under NO_COLOR:\n%q", screen)
	}
	root(t).run("touch /run/smi-hangs")
	watch := alice.start(true, "sessiond status --watch")
	watch.prints("alice, booking 1")
	root(t).await("pgrep -xf 'sleep 3602'")
	holdAsService(t, "newcomer", "", "hold -n newcomer "+node(2))
	watch.prints("newcomer (root): service")
	// One for each of status's two questions, and one for the busy hours.
	wantEqual(t, "children that hang", root(t).run("pgrep -cxf 'sleep 3602' | sed 's/^[0-3]$/few/'"), "few")
}
