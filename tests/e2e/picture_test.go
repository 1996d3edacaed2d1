package e2e

import (
	"fmt"
	"html"
	"os"
	"regexp"
	"strings"
	"testing"
)

const picturePath = "../../docs/status.svg"

// With REDRAW=1, this test makes the README's picture.
func TestPictureShowsWhatStatusPrints(t *testing.T) {
	inGuest(t)
	takeBookings(t, "")
	root(t).run(`install /dev/stdin /usr/local/bin/nvidia-smi <<-'END'
		#!/bin/sh
		printf '00000000:00:%%s.0, %%s\n' 10 '63078, 81920, 97' 11 '18637, 81920, 64' ` +
		`12 '2150, 81920, 0' 13 '0, 81920, 0'
		END`)
	alice, bob := login(t, "alice"), login(t, "bob")
	alice.run("sessiond book --gpu-ids 0 --for 5h && hold -b -n python %s", node(0))
	bob.run("sessiond book --gpu-ids 1 --for 2h && hold -b -n jupyter %s", node(1))
	holdAsService(t, "stray", "--uid=carol", "hold -n python "+node(2))
	bob.run("sessiond book --gpus 4 --detach")
	alice.await("sessiond status | grep 97%%")
	status := alice.start(true, "TERM=xterm sessiond status")
	status.exits(0)
	screen := "alice@lab:~$ sessiond status\n" + strings.ReplaceAll(status.Printed(), "\r", "")

	if os.Getenv("REDRAW") != "" {
		if err := os.WriteFile(picturePath, []byte(drawTerminal(screen)), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	picture, err := os.ReadFile(picturePath)
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, "the picture (REDRAW=1 makes it again)",
		steadyPicture(string(picture)), steadyPicture(drawTerminal(screen)))
}

// steadyPicture has the text, and then the colour of each line.
func steadyPicture(svg string) string {
	var text, colours string
	for _, line := range regexp.MustCompile(`<text .*?(fill=.*?)>(.*)</text>`).FindAllStringSubmatch(svg, -1) {
		text += strings.ReplaceAll(line[2], noBreakSpace, " ") + "\n"
		colours += line[1] + "\n"
	}
	return steady(text) + colours
}

// noBreakSpace keeps columns in line, since SVG viewers differ on runs of spaces.
const noBreakSpace = "\u00a0"

// drawTerminal makes an SVG of 80 columns of text, in which each line has one colour.
func drawTerminal(screen string) string {
	const margin, lineHeight, width = 16, 20, 710
	styles := map[string]string{
		"": `fill="#d4d4d4"`, "1": `fill="#ffffff" font-weight="bold"`,
		"31": `fill="#ff7b72"`, "32": `fill="#7ee787"`, "33": `fill="#e3b341"`,
	}
	coloured := regexp.MustCompile("^(?:\x1b\\[(\\d+)m)?(.*?)(?:\x1b\\[0m)?$")
	lines := strings.Split(strings.TrimRight(screen, "\n"), "\n")
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-size="14" `+
		`font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">`+"\n"+
		`<rect width="100%%" height="100%%" rx="6" fill="#1e1e1e"/>`+"\n", width, len(lines)*lineHeight+2*margin)
	for i, line := range lines {
		parts := coloured.FindStringSubmatch(line)
		fmt.Fprintf(&svg, `<text x="%d" y="%d" %s>%s</text>`+"\n", margin, margin+15+i*lineHeight,
			styles[parts[1]], html.EscapeString(strings.ReplaceAll(parts[2], " ", noBreakSpace)))
	}
	return svg.String() + "</svg>\n"
}
