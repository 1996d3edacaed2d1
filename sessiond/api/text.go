package api

import (
	"strconv"
	"strings"
	"unicode"
)

// Text is a user's words: a note, or the name of a process. It is stored as it is, and printed harmless.
type Text string

// String escapes what could steer a terminal, start a line in a log, or reorder the text around it.
func (t Text) String() string {
	var shown strings.Builder
	for _, r := range string(t) {
		if joinsLetters := r == '\u200c' || r == '\u200d'; unicode.IsGraphic(r) || joinsLetters {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return shown.String()
}
