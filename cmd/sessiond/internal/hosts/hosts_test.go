package hosts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestListsAreExpandedInOrderWithEachHostOnce(t *testing.T) {
	for text, want := range map[string]string{
		"b,a, b  c":                        "[b a c]",
		"gpu[08-10,3].lab,gpu09.lab":       "[gpu08.lab gpu09.lab gpu10.lab gpu3.lab]",
		"alice@gpu[1-2],a@example.org@big": "[alice@gpu1 alice@gpu2 a@example.org@big]",
		"192.0.2.1,alice@2001:db8::1":      "[192.0.2.1 alice@2001:db8::1]",
	} {
		var list List
		if err := list.Add(text); err != nil || fmt.Sprint(list) != want {
			t.Errorf("%s: got %v, %v", text, list, err)
		}
	}
}

func TestOnlyHostNamesAreAccepted(t *testing.T) {
	for _, text := range []string{
		"-V", "a,-oProxyCommand=true", "alice@-V", "-l@a", "@a", "a@", "a;b", "$(true)", "`true`", "a|b", "a'b", "a%h",
		"a\x1b", "a\x00", "gpu:22", "ssh://a", "fe80::1%$x", "gpü",
		"gpu[1-", "gpu[2-1]", "gpu[1-257]", "gpu[1-99999999]",
		strings.Repeat("a", maxName+1),
	} {
		var list List
		if err := list.Add(text); err == nil || strings.ContainsAny(err.Error(), "\x1b\x00") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestDefaultListIsReadAsPeopleSaveIt(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", dir)
	t.Setenv(Variable, "")
	if err := os.Mkdir(filepath.Join(dir, "sessiond"), 0o700); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"# the lab\na\n\nb[1-2] # new\n":   "[a b1 b2]",
		"\ufeffa \r\n\tb1,\u00a0b2\r\n":    "[a b1 b2]",
		"# the lab\ra\rb":                  "[a b]",
		"\xff\xfea\x00\r\x00\n\x00b\x00":   "[a b]",
		"a\r\nb:22\r\n":                    `hosts:2: "b:22" is not a host name`,
		"# none yet\n":                     "names no host",
		strings.Repeat("a\n", maxFileSize): "larger than 64 KiB",
	} {
		if err := os.WriteFile(filepath.Join(dir, "sessiond/hosts"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if list, err := Default(); !strings.Contains(fmt.Sprint(list, err), want) {
			t.Errorf("%.40q: got %v, %v", text, list, err)
		}
	}
	t.Setenv(Variable, "c,d")
	if list, err := Default(); err != nil || fmt.Sprint(list) != "[c d]" {
		t.Errorf("the variable does not come first: %v, %v", list, err)
	}
}

func TestStatusIsFoundAmongOtherOutput(t *testing.T) {
	const status = "{\n  \"version\": 1, \"mode\": \"booking\", \"later\": {}, \"gpus\": [{\"index\": 3}]\n}\n"
	for _, reply := range []string{status, "Welcome {alice}\nno newline" + status + "bye\n"} {
		if got, err := parseStatus([]byte(reply)); err != nil || len(got.GPUs) != 1 || got.GPUs[0].Index != 3 {
			t.Errorf("%q: got %+v, %v", reply, got, err)
		}
	}
}

func TestRepliesThatAreNoStatusAreRefused(t *testing.T) {
	const start = `{"version": 1, "mode": "booking", `
	for reply, want := range map[string]string{
		"":                               "not the output",
		start + `"gpus": [`:              "not the output",
		start + `"gpus": 4}`:             "not the output",
		`{"version": 1}`:                 "not the output",
		`{"version": 2, "gpus": "four"}`: "upgrade sessiond here",
		start + `"gpus": [` + strings.Repeat("{},", maxGPUs) + "{}]}":  "too large",
		start + `"queue": [` + strings.Repeat("0,", maxValues) + "0]}": "too large",
	} {
		if _, err := parseStatus([]byte(reply)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", reply, err, want)
		}
	}
}

func TestFailureIsOneShortLine(t *testing.T) {
	for stderr, want := range map[string]string{
		"A banner\r\nPermission denied (publickey).\r\n\n": "Permission denied (publickey).",
		"A banner\nsessiond: it is not running\nSee this":  "it is not running",
		"":                        "ssh failed: exit status 255",
		strings.Repeat("x", 1000): strings.Repeat("x", 200),
	} {
		if got := whyItFailed(errors.New("exit status 255"), nil, []byte(stderr)); got.Error() != want {
			t.Errorf("%.60q: got %q", stderr, got)
		}
	}
}
