package gpu

import (
	"maps"
	"os"
	"path/filepath"
	"testing"
)

func TestClientMemoryLeavesOutWhatTheDriverDoesNotTell(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	const script = "#!/bin/sh\nprintf '00000000:3B:00.0, %s\\n' '4810, 40960' '4811, [N/A]'"
	if err := os.WriteFile(filepath.Join(dir, "nvidia-smi"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	got, err := Inventory{Cards: []Card{{}}}.ClientMemory(t.Context())
	if err != nil || !maps.Equal(got, map[Client]int{{"0000:3b:00.0", 4810}: 40960}) {
		t.Errorf("got %v, %v", got, err)
	}
}
