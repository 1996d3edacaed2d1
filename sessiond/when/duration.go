// Package when reads lengths of time and moments as people type them.
package when

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Day is 24 hours, also where the clocks change.
const Day = 24 * time.Hour

// Longest is the limit on any length of time.
const Longest = 3650 * Day

// Duration is written as "1h30m" or "3d".
type Duration time.Duration

var (
	durationPart = regexp.MustCompile(`^(\d+(?:[.,]\d*)?|[.,]\d+) ?([a-z]*),? ?`)
	units        = map[time.Duration]string{
		time.Second: " s sec secs second seconds ", time.Minute: " m min mins minute minutes ",
		time.Hour: " h hr hrs hour hours ", Day: " d day days ", 7 * Day: " w week weeks ",
	}
)

// ParseDuration reads "90m", "1h30m", "1.5h", "2d" or "2 hours", to the second. Only 0 needs no unit.
func ParseDuration(text string) (Duration, error) {
	rest := normalise(text)
	if rest == "0" {
		return 0, nil
	}
	var seconds float64
	for first := true; first || rest != ""; first = false {
		part := durationPart.FindStringSubmatch(rest)
		if part != nil && part[0] == rest && part[2] == "" {
			return 0, fmt.Errorf("%.20s has no unit; "+
				"write %.20[1]sm for minutes, %.20[1]sh for hours or %.20[1]sd for days",
				part[1])
		}
		if part == nil || unitNamed(part[2]) == 0 {
			return 0, fmt.Errorf("%.40q is not a length of time; write it like 90m, 1h30m, 1.5h or 2d", text)
		}
		number, _ := strconv.ParseFloat(strings.Replace(part[1], ",", ".", 1), 64) // too large gives infinity
		seconds += number * unitNamed(part[2]).Seconds()
		rest = rest[len(part[0]):]
	}
	if seconds > Longest.Seconds() {
		return 0, fmt.Errorf("%.40q is over the limit of %s", text, Duration(Longest))
	}
	length := time.Duration(seconds * float64(time.Second)).Round(time.Second)
	if length == 0 && seconds > 0 {
		return 0, fmt.Errorf("%.40q is less than a second", text)
	}
	return Duration(length), nil
}

func unitNamed(name string) time.Duration {
	for unit, names := range units {
		if strings.Contains(names, " "+name+" ") {
			return unit
		}
	}
	return 0
}

func normalise(text string) string { return strings.Join(strings.Fields(strings.ToLower(text)), " ") }

func (d Duration) String() string {
	var text strings.Builder
	rest := time.Duration(d).Round(time.Second)
	for _, unit := range []time.Duration{Day, time.Hour, time.Minute, time.Second} {
		if rest >= unit {
			fmt.Fprintf(&text, "%d%c", rest/unit, units[unit][1])
			rest %= unit
		}
	}
	if text.Len() == 0 {
		return "0"
	}
	return text.String()
}

// MarshalText writes what ParseDuration reads.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText is ParseDuration.
func (d *Duration) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDuration(string(text))
	return err
}
