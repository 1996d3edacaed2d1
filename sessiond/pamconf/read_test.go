package pamconf

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"
)

func read(files map[string]string) (Stack, error) {
	root := fstest.MapFS{}
	for name, text := range files {
		root["etc/pam.d/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	return Read(root, "sshd", Session)
}

func TestStacksAreReadAsLibpamDoes(t *testing.T) {
	stack, err := read(map[string]string{
		"sshd": "#%PAM-1.0\r\nauth required a.so\r\n@include common\n-SESSION [success=1  default=ignore] \\\n" +
			" /lib/b.so [x=a b] # c\nsession substack sub\nsession include common",
		"common": "account required c.so\nsession optional d.so",
		"sub":    "session sufficient e.so",
	})
	var got []string
	for _, line := range stack {
		got = append(got, fmt.Sprintf("%s %s %q", line.Source, line.Module, line.Args))
	}
	const want = `/etc/pam.d/common:2 d.so []|/etc/pam.d/sshd:4 b.so ["x=a b"]|` +
		`/etc/pam.d/sshd:6 sub []|/etc/pam.d/common:2 d.so []`
	if err != nil || strings.Join(got, "|") != want || stack.Index("e.so") != 2 || stack.Skipping(len(stack)) != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWhatSkipsALineAddedLast(t *testing.T) {
	for text, want := range map[string]string{
		"session [default=1] pam_permit.so\nsession requisite pam_deny.so\nsession required pam_permit.so": "[]",
		"session [success=1 default=ignore] pam_succeed_if.so\nsession [default=1] pam_lastlog.so\n" +
			"session optional a.so": "[]",
		"session [success=ok new_authtok_reqd=done default=die] a.so":       "[]",
		"session required a.so\nsession sufficient pam_sss.so":              "[1]",
		"session [success=done default=ignore] a.so\nsession required b.so": "[0]",
		"session [success=2 default=ignore] a.so\nsession required b.so":    "[0]",
	} {
		if stack, err := read(map[string]string{"sshd": text}); err != nil ||
			fmt.Sprint(stack.Skipping(len(stack))) != want {
			t.Errorf("%q: got %v, %v", text, stack.Skipping(len(stack)), err)
		}
	}
}

func TestBrokenStacksAreRefusedWithTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"\n@include sshd":        "sshd:2: /etc/pam.d/sshd includes itself",
		"session include absent": `sshd:1: /etc/pam.d has no file "absent"`,
		"session required":       "sshd:1: the line names no module",
	} {
		if _, err := read(map[string]string{"sshd": text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add("@include other\nsession [success=1] a.so [b c] \\\n d", "session substack sshd")
	f.Add("session substack other\n-session [ success = 2 default=die ] a.so\r\nsession required pam_deny.so",
		"session sufficient b.so # c")
	f.Fuzz(func(t *testing.T, sshd, other string) {
		stack, _ := read(map[string]string{"sshd": sshd, "other": other})
		if d := stack.Compare(func(Line) ([2]Result, bool) { return [2]Result{}, false }); d != (Difference{}) {
			t.Errorf("two equal runs differ: %+v", d)
		}
		for _, i := range stack.Skipping(len(stack)) {
			if stack[i].Line < 1 || stack[i].Control == "required" {
				t.Errorf("%+v", stack[i])
			}
		}
	})
}
