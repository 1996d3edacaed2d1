package slurm

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestSpoolIsReadAgainOnlyIfItMayHaveChanged(t *testing.T) {
	dir, cache := t.TempDir(), new(spoolCache)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	list := func(after time.Duration) Jobs {
		t.Helper()
		steps, err := cache.steps(dir, stampOf(dir).changedAt().Add(after))
		must(err)
		return steps
	}
	socket := filepath.Join(dir, "node_7."+externStepID)
	must(os.WriteFile(socket, nil, 0o600))
	// This leaves the directory's stamp as it is, as a second change within stampGrain might.
	backdate := func(seconds int64) { must(os.Chtimes(socket, time.Time{}, time.Unix(seconds, 0))) }

	list(stampGrain)
	backdate(1)
	if got := list(time.Hour)[0].Started.Unix(); got != 1 {
		t.Errorf("a listing from just after a change was used again: the job started at %d", got)
	}
	backdate(2)
	if got := list(time.Hour)[0].Started.Unix(); got != 1 {
		t.Errorf("an unchanged directory was read again: the job started at %d", got)
	}
	// The hour above was pretended, so this goes on until the directory's time has really moved.
	for before := stampOf(dir); !before.changed(); {
		must(os.Remove(socket))
		must(os.WriteFile(socket, nil, 0o600))
	}
	must(os.Remove(socket))
	if got := list(time.Hour); len(got) != 0 {
		t.Errorf("a job that has ended is still listed: %v", got)
	}
}
