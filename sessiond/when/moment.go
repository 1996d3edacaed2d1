package when

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var momentPattern = regexp.MustCompile(`^(?:(?P<day>today|tomorrow|(?:sun|mon|tue|wed|thu|fri|sat)[a-z]*),? ?)?` +
	`(?:(?P<date>\d{4}-\d\d?-\d\d?)(?:t|,? |$))?(?:at )?` +
	`(?:(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?)? ?(?:(?P<half>[ap])\.?m\.?)?` +
	` ?(?P<zone>z|[a-z]{3,5}|[+-]\d\d(?::?\d\d)?)?)?$`)

// lastMoment stands for all later ones. It is in the year 9999 in every zone, and JSON has no later year.
var lastMoment = time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)

var namedClocks = strings.NewReplacer("noon", "12:00", "midnight", "24:00")

// ParseMoment reads "18:00", "6pm", "tomorrow 9:00", "mon 9am", "2027-01-05 14:00" or "in 2h", in now's zone.
// A time without a date is the first such that is later than after.
func ParseMoment(text string, now, after time.Time) (time.Time, error) {
	clean := normalise(text)
	if clean == "now" {
		return now.Truncate(time.Second), nil
	}
	bare := strings.TrimPrefix(strings.TrimPrefix(clean, "in "), "+")
	if length, err := ParseDuration(bare); err == nil && length > 0 {
		return now.Truncate(time.Second).Add(time.Duration(length)), nil
	}
	parts := momentPattern.FindStringSubmatch(namedClocks.Replace(clean))
	if parts == nil || clean == "" {
		return time.Time{}, fmt.Errorf(
			`%.40q is not a time; write it like 18:00, 6pm, "tomorrow 9:00" or "2027-01-05 14:00"`, text)
	}
	part := func(name string) string { return parts[momentPattern.SubexpIndex(name)] }
	if part("hour") == "" {
		return time.Time{}, fmt.Errorf(`%.40s at what time? Write, for example, "%.40[1]s 9:00"`, clean)
	}
	sinceMidnight, err := readClock(part("hour"), part("minute"), part("second"), part("half"))
	if err != nil {
		return time.Time{}, err
	}
	days, err := readDays(part("day"), part("date"), now, after.In(now.Location()))
	if err != nil {
		return time.Time{}, err
	}
	var moments []time.Time
	for _, day := range days {
		moments = append(moments, occurrences(day.Add(sinceMidnight), part("zone"), now.Location())...)
	}
	if len(moments) == 0 {
		return time.Time{}, fmt.Errorf("%q is not your time zone on that date; leave it out, or write UTC or +01:00",
			strings.ToUpper(part("zone")))
	}
	// Where none is later, the time has passed, which is for the caller to judge.
	moment := moments[max(0, slices.IndexFunc(moments, after.Before))]
	if moment.After(lastMoment) {
		return lastMoment.In(now.Location()), nil
	}
	return moment, nil
}

func readClock(hour, minute, second, half string) (time.Duration, error) {
	h, _ := strconv.Atoi(hour) // the pattern has checked these
	m, _ := strconv.Atoi(cmp.Or(minute, "0"))
	s, _ := strconv.Atoi(cmp.Or(second, "0"))
	switch {
	case h > 24 || m > 59 || s > 59 || h == 24 && m+s > 0 || half != "" && (h == 0 || h > 12):
		return 0, fmt.Errorf("there is no such time of day; write it as 18:30 or 6:30pm")
	case minute == "" && half == "":
		return 0, fmt.Errorf("do you mean %d:00, %dpm, or in %[1]d hours? Write %[1]d:00, %[2]dpm or %[1]dh",
			h, (h+11)%12+1)
	case half == "a":
		h %= 12
	case half == "p":
		h = h%12 + 12
	}
	return time.Duration(h)*time.Hour + time.Duration(m)*time.Minute + time.Duration(s)*time.Second, nil
}

// readDays returns the dates that may be meant, in order, as midnights in UTC.
func readDays(name, date string, now, after time.Time) ([]time.Time, error) {
	named := func(day time.Time) bool { return strings.HasPrefix(strings.ToLower(day.Weekday().String()), name) }
	switch {
	case date != "":
		day, err := time.Parse("2006-1-2", date)
		if err != nil {
			return nil, fmt.Errorf("there is no day %s; write year-month-day", date)
		}
		if day.Year() < 1970 { // the first day of the year 1 would read as no time at all
			return nil, fmt.Errorf("%s is before 1970; write year-month-day", date)
		}
		if !named(day) {
			return nil, fmt.Errorf("%s is a %s; give the date without the day of the week", date, day.Weekday())
		}
		return []time.Time{day}, nil
	case name == "today":
		return []time.Time{dateOf(now)}, nil
	case name == "tomorrow":
		return []time.Time{dateOf(now).Add(Day)}, nil
	}
	var days []time.Time
	for ahead := range 8 {
		if day := dateOf(after).AddDate(0, 0, ahead); named(day) {
			days = append(days, day)
		}
	}
	if days == nil {
		return nil, fmt.Errorf("%.40q is not a day of the week", name)
	}
	return days, nil
}

func dateOf(t time.Time) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, time.UTC)
}

// occurrences returns the moments at which the clocks read as wall does in UTC. There are two when the
// clocks go back. A time that they skip is taken as if they had not, so 2:30 becomes 3:30.
func occurrences(wall time.Time, zone string, here *time.Location) (moments []time.Time) {
	if zone == "z" || zone == "utc" || zone == "gmt" {
		return []time.Time{wall.In(here)}
	}
	for _, layout := range []string{"-07", "-0700", "-07:00"} {
		if fixed, err := time.Parse(layout, zone); err == nil {
			_, offset := fixed.Zone()
			return []time.Time{wall.Add(-time.Duration(offset) * time.Second).In(here)}
		}
	}
	var skipped time.Time
	for _, near := range []time.Time{wall.Add(-Day), wall.Add(Day)} {
		_, offset := near.In(here).Zone()
		moment := wall.Add(-time.Duration(offset) * time.Second).In(here)
		name, actual := moment.Zone()
		if actual == offset && (zone == "" || strings.EqualFold(name, zone)) {
			moments = append(moments, moment)
		}
		skipped = cmp.Or(skipped, moment)
	}
	if moments == nil && zone == "" {
		return []time.Time{skipped}
	}
	return moments
}

const layout = "Mon 2006-01-02 15:04 MST"

// Format writes a moment in the local zone, in a form that ParseMoment reads.
func Format(t time.Time) string { return t.Local().Format(layout) }

// Brief is Format for tables: "Jan 05 14:00" in this year, and "2027-01-05 14:00" in any other.
func Brief(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	if t = t.Local(); t.Year() != time.Now().Year() {
		return t.Format("2006-01-02 15:04")
	}
	return t.Format("Jan 02 15:04")
}
