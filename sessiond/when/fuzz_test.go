package when

import (
	"testing"
	"time"
)

// zones have the odd offsets, abbreviations and changes of the clocks.
var zones = []string{
	"UTC", "Europe/Berlin", "America/Sao_Paulo", "America/Havana", "Asia/Kathmandu", "Australia/Lord_Howe",
	"Pacific/Guam", "Pacific/Kiritimati", "Africa/Casablanca", "Antarctica/Troll",
}

func FuzzMomentsInAnyZoneOnAnyDay(f *testing.F) {
	for i, text := range []string{"2:30", "midnight", "mon 9am", "in 2h", "2027-10-31T02:30+01",
		"9999-12-31T23:59-12:00"} {
		f.Add(text, uint8(i), uint16(7300+i))
	}
	var locations []*time.Location
	for _, name := range zones {
		location, err := time.LoadLocation(name)
		if err != nil {
			f.Fatal(err)
		}
		locations = append(locations, location)
	}
	f.Fuzz(func(t *testing.T, text string, zone uint8, hours uint16) {
		now := time.Date(2027, 1, 1, int(hours), 7, 0, 0, time.UTC).In(locations[int(zone)%len(locations)])
		moment, err := ParseMoment(text, now, now)
		if err != nil {
			return
		}
		clean := namedClocks.Replace(normalise(text))
		parts := momentPattern.FindStringSubmatch(clean)
		if parts != nil && parts[momentPattern.SubexpIndex("date")] == "" &&
			parts[momentPattern.SubexpIndex("day")] == "" &&
			parts[momentPattern.SubexpIndex("zone")] == "" &&
			(!moment.After(now) || moment.Sub(now) > Day+2*time.Hour) {
			t.Errorf("%q at %s is %s, which is not the next such time", text, now, moment)
		}
		if printed := moment.Format(layout); moment.Year() > 2000 && moment.Year() < 9999 {
			if again, err := ParseMoment(printed, now, now); err != nil || !again.Equal(moment.Truncate(time.Minute)) {
				t.Errorf("%s is read as %s, %v", printed, again, err)
			}
		}
	})
}
