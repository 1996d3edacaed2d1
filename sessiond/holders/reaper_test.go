package holders

import (
	"bufio"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// child starts a shell that prints a line when it is ready, and then waits for its input to end.
func child(t testing.TB, script string) (*process.Handle, func(line string)) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-c",
		script+"; echo; while read -r line; do eval \"$line\"; echo; done")
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	handle, err := process.Open(cmd.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { handle.Close(); _ = cmd.Wait() })
	lines := bufio.NewScanner(out)
	lines.Scan()
	return handle, func(line string) {
		fmt.Fprintln(in, line)
		lines.Scan()
	}
}

func TestStagesFollowTheClockAndStopAtAClaim(t *testing.T) {
	deaf, _ := child(t, "trap '' TERM")
	id, err := deaf.ID()
	if err != nil {
		t.Fatal(err)
	}
	var r Reaper
	start, timing := time.Now(), policy.Default().Strays
	for _, step := range []struct {
		at       time.Duration
		standing api.Standing
		want     string
	}{
		{0, api.Stray, "[warned]"},
		{9 * time.Second, api.Stray, "[]"},
		{10 * time.Second, api.Stray, "[terminated]"},
		{time.Hour, api.Owner, "[]"},
		{time.Hour, api.Overrun, "[warned]"},
		{2 * time.Hour, api.Overrun, "[terminated]"},
		{2*time.Hour + 119*time.Second, api.Overrun, "[]"},
		{2*time.Hour + 120*time.Second, api.Overrun, "[killed]"},
	} {
		if !deaf.Alive() {
			t.Fatalf("it has ended before %s", step.at)
		}
		var got []api.Stage
		verdicts := []Verdict{{ID: id, Holder: api.Holder{Standing: step.standing}}}
		for _, event := range r.Pass(verdicts, timing, start.Add(step.at), false) {
			got = append(got, event.Stage)
		}
		if fmt.Sprint(got) != step.want {
			t.Fatalf("at %s: got %v, want %s", step.at, got, step.want)
		}
	}
	deaf.Wait()
}

func TestLaterProcessWithTheSameNumberIsLeftAlone(t *testing.T) {
	later, run := child(t, "true")
	id, err := later.ID()
	if err != nil {
		t.Fatal(err)
	}
	id.Started--
	var r Reaper
	for hour := range 4 {
		verdicts := []Verdict{{ID: id, Holder: api.Holder{Standing: api.Stray}}}
		at := time.Now().Add(time.Duration(hour) * time.Hour)
		for _, event := range r.Pass(verdicts, policy.Default().Strays, at, false) {
			if event.Signal != 0 {
				t.Errorf("sent %s", event.Signal)
			}
		}
	}
	if run("true"); !later.Alive() {
		t.Error("it has ended")
	}
}
