package api

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Text is a user's words: a note, or the name of a process. It is stored as it is, and printed harmless.
type Text string

// String escapes what could steer a terminal, start a line in a log, or reorder the text around it.
func (t Text) String() string {
	var shown strings.Builder
	for _, r := range string(t) {
		if harmless(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return shown.String()
}

func harmless(r rune) bool {
	joinsLetters := r == '\u200c' || r == '\u200d'
	return unicode.IsGraphic(r) || joinsLetters
}

// EscapeJSON returns JSON with the same meaning that is safe to print. Go's encoder leaves C1 and bidi controls raw.
func EscapeJSON(text []byte) []byte {
	var escaped []byte
	for {
		i := bytes.IndexFunc(text, func(r rune) bool { return r > '~' && !harmless(r) })
		if i < 0 && escaped == nil {
			return text
		} else if i < 0 {
			return append(escaped, text...)
		}
		r, size := utf8.DecodeRune(text[i:])
		escaped, text = append(escaped, text[:i]...), text[i+size:]
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
}
