package api

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

func TestReadFallback(t *testing.T) {
	const rest = `"exempt":{"users":["ann"],"groups":["wheel"]},"need_job":["sshd"]}`
	for text, want := range map[string]Fallback{
		`{"version":1,` + rest:      {Version: 1, Exempt: Accounts{[]string{"ann"}, []string{"wheel"}}, NeedJob: []string{"sshd"}},
		`{"version":2,` + rest:      {},
		`{"version":1,` + rest[:30]: {},
	} {
		path := filepath.Join(t.TempDir(), "fallback.json")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadFallback(path); !reflect.DeepEqual(got, want) || (err == nil) != (want.Version == 1) {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}
