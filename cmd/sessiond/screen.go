package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

const columns = 80

// colour is the parameter of a terminal's escape sequence.
type colour string

const (
	plainColour colour = ""
	bold        colour = "1"
	red         colour = "31"
	green       colour = "32"
	yellow      colour = "33"
)

// palette is whether to use colour.
type palette bool

func stdoutIsScreen() bool {
	return term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("TERM") != "dumb"
}

func stdoutPalette() palette { return palette(stdoutIsScreen() && os.Getenv("NO_COLOR") == "") }

func (p palette) paint(c colour, text string) string {
	if !p || c == plainColour {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// fit pads or cuts text to a width. It counts bytes, of which no character has fewer than columns.
func fit(text string, width int) string {
	const cut = "..."
	if len(text) > width {
		text = strings.ToValidUTF8(text[:max(0, width-len(cut))], "") + cut[:min(width, len(cut))]
	}
	return text + strings.Repeat(" ", width-len(text))
}

// wrap breaks text at spaces. The first line starts with lead, and the others are indented as far.
func wrap(lead, text string) (lines []string) {
	line, empty := lead, true
	for word := range strings.FieldsSeq(text) {
		switch {
		case empty:
			line += word
		case len(line)+1+len(word) > columns:
			lines, line = append(lines, line), strings.Repeat(" ", len(lead))+word
		default:
			line += " " + word
		}
		empty = false
	}
	return append(lines, line)
}

func printWrapped(out io.Writer, lead, text string) { printLines(out, wrap(lead, text)) }

func printLines(out io.Writer, lines []string) {
	for _, line := range lines {
		fmt.Fprintln(out, line)
	}
}
