package api

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"
)

func TestGrantsAndBarsEndOnTime(t *testing.T) {
	end, gpu := time.Now(), []Device{{195, 1}}
	before := end.Add(-time.Second)
	f := Fallback{Grants: []Grant{{UID: 1, Devices: gpu, Until: end, Bars: "ann has it"}}}
	if !reflect.DeepEqual(f.Granted(1, before), gpu) || f.Granted(1, end) != nil || f.Granted(2, before) != nil {
		t.Error("the grant is not its user's alone, until its end")
	}
	bo := Login{UID: 2, Service: "sshd"}
	if f.Bars(bo, before) == "" ||
		f.Bars(bo, end)+f.Bars(Login{UID: 1, Service: "sshd"}, before)+
			f.Bars(Login{UID: 2, Service: "cron"}, before) != "" {
		t.Error("it does not bar exactly the others' logins, until its end")
	}
}

func TestReadFallback(t *testing.T) {
	const rest = `"exempt":{"users":["ann"],"groups":["wheel"]},"need_job":["sshd"]}`
	for text, want := range map[string]Fallback{
		`{"version":1,` + rest: {
			Version: 1, Exempt: Accounts{[]string{"ann"}, []string{"wheel"}}, NeedJob: []string{"sshd"},
		},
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
