package spool

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestSweepReadsAsPeopleSaveIt(t *testing.T) {
	const clean = "train --lr 1 # one\necho é\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, text := range []string{
		clean, "\ufeff" + clean, utf16, strings.TrimSpace(clean), strings.ReplaceAll(clean, "\n", "\r\n"),
		strings.ReplaceAll(clean, "\n", "\r"), "#!/bin/sh\n\n" + strings.ReplaceAll(clean, "\n", " \t\n  # no \\\n\t"),
	} {
		got, err := ReadSweep(strings.NewReader(text))
		if !slices.Equal(got, []string{"train --lr 1 # one", "echo é"}) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	if got, err := ReadSweep(strings.NewReader("cat caf\xe9")); !slices.Equal(got, []string{"cat caf\xe9"}) {
		t.Errorf("bytes that are not UTF-8: got %q, %v", got, err)
	}
}

func TestBadSweepIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n": "no command", "a\nb \\\n c": "line 2 ends in a backslash", "a\x00": "not a text file",
		strings.Repeat("a\n", 10_001): "the limit is 10000", "\n" + strings.Repeat("a", 128<<10): "line 2 is over",
	} {
		if _, err := ReadSweep(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %s", text, err, want)
		}
	}
}
