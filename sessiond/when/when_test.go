package when

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"
)

func TestDurations(t *testing.T) {
	for text, want := range map[string]string{
		"90m": "1h30m", "1h30m": "1h30m", "1.5h": "1h30m", "1,5h": "1h30m",
		"2d": "2d", "2H": "2h", " 2 Hours ": "2h", ".5d": "12h",
		"1 day, 2 hrs": "1d2h", "1h 30min": "1h30m", "1w": "7d", "45s": "45s", "0": "0", "2\u00a0h": "2h", "0.1h": "6m",
	} {
		if got, err := ParseDuration(text); err != nil || got.String() != want {
			t.Errorf("%q: got %s, %v, want %s", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"2": "2 has no unit; write 2m for minutes, 2h for hours or 2d for days", "1h30": "30 has no unit",
		"": "is not a length", "-1h": "is not a length",
		"1:30": "is not a length", "2 months": "is not a length", "5ms": "is not a length", "h": "is not a length",
		"0.1s": "less than a second", "99999d": "over the limit", strings.Repeat("9", 400) + "h": "over the limit",
	} {
		if got, err := ParseDuration(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %s, %v, want %s", text, got, err, want)
		}
	}
}

func berlin(t testing.TB, text string) time.Time {
	t.Helper()
	zone, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	moment, err := time.ParseInLocation("2006-01-02 15:04 MST", text, zone)
	if err != nil {
		t.Fatal(err)
	}
	return moment
}

func TestMoments(t *testing.T) {
	const friday, beforeSpring, beforeAutumn = "2026-12-25 15:00 CET", "2027-03-27 20:00 CET", "2027-10-30 20:00 CEST"
	for _, c := range []struct{ now, text, want string }{
		{friday, "18:00", "2026-12-25 18:00 CET"},
		{friday, "6pm", "2026-12-25 18:00 CET"},
		{friday, "6:30 P.M.", "2026-12-25 18:30 CET"},
		{friday, "18.30", "2026-12-25 18:30 CET"},
		{friday, "9:00", "2026-12-26 09:00 CET"},
		{friday, "15:00", "2026-12-26 15:00 CET"},
		{friday, "12am", "2026-12-26 00:00 CET"},
		{friday, "12pm", "2026-12-26 12:00 CET"},
		{friday, "midnight", "2026-12-26 00:00 CET"},
		{friday, "tomorrow 9:00", "2026-12-26 09:00 CET"},
		{friday, "Tomorrow at noon", "2026-12-26 12:00 CET"},
		{friday, "today 9:00", "2026-12-25 09:00 CET"},
		{friday, "mon 9am", "2026-12-28 09:00 CET"},
		{friday, "Friday 9:00", "2027-01-01 09:00 CET"},
		{friday, "2027-01-05 14:00", "2027-01-05 14:00 CET"},
		{friday, "2027-1-5T14:00:00Z", "2027-01-05 15:00 CET"},
		{friday, "2027-01-05T14:00:00.5-05:00", "2027-01-05 20:00 CET"},
		{friday, "Tue 2027-01-05 14:00 CET", "2027-01-05 14:00 CET"},
		{friday, "in 2h", "2026-12-25 17:00 CET"},
		{friday, "now", friday},
		{beforeSpring, "tomorrow 9:00", "2027-03-28 09:00 CEST"},
		{beforeSpring, "18:00", "2027-03-28 18:00 CEST"},
		{beforeSpring, "2:30", "2027-03-28 03:30 CEST"},
		{beforeSpring, "1d", "2027-03-28 21:00 CEST"},
		{beforeAutumn, "tomorrow 9:00", "2027-10-31 09:00 CET"},
		{beforeAutumn, "2:30", "2027-10-31 02:30 CEST"},
		{beforeAutumn, "2:30 CET", "2027-10-31 02:30 CET"},
		{"2027-10-31 02:45 CEST", "2:30", "2027-10-31 02:30 CET"},
	} {
		now := berlin(t, c.now)
		if got, err := ParseMoment(c.text, now, now); err != nil || !got.Equal(berlin(t, c.want)) {
			t.Errorf("%q at %s: got %s, %v, want %s", c.text, c.now, got, err, c.want)
		}
	}
}

func TestEndWithoutADateFollowsTheStart(t *testing.T) {
	got, err := ParseMoment("18:00", berlin(t, "2026-12-25 15:00 CET"), berlin(t, "2027-01-05 14:00 CET"))
	if err != nil || !got.Equal(berlin(t, "2027-01-05 18:00 CET")) {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestUnclearMomentsGetAQuestion(t *testing.T) {
	now := berlin(t, "2026-12-25 15:00 CET")
	for text, want := range map[string]string{
		"2": "do you mean 2:00, 2pm, or in 2 hours?", "tomorrow 9": "do you mean 9:00",
		"tomorrow": "tomorrow at what time?", "2027-01-05": "at what time?",
		"25:00": "no such time", "13pm": "no such time", "2027-02-30 9:00": "no day 2027-02-30",
		"mon 2027-01-05 9:00": "is a Tuesday", "monkey 9:00": "not a day of the week", "9:00 PST": "not your time zone",
		"01/05/2027 9:00": "is not a time", "": "is not a time",
	} {
		if got, err := ParseMoment(text, now, now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %s, %v, want %s", text, got, err, want)
		}
	}
}

func FuzzWhatIsPrintedIsReadBack(f *testing.F) {
	f.Add("tomorrow 9:00")
	f.Add("1h30m")
	now := time.Date(2026, 12, 25, 15, 0, 0, 0, time.Local)
	f.Fuzz(func(t *testing.T, text string) {
		if length, err := ParseDuration(text); err == nil {
			if again, err := ParseDuration(length.String()); err != nil || again != length {
				t.Errorf("%s is read as %s, %v", length, again, err)
			}
		}
		if moment, err := ParseMoment(text, now, now); err == nil && moment.Year() > 2000 && moment.Year() < 9999 {
			again, err := ParseMoment(Format(moment), now, now)
			if err != nil || !again.Equal(moment.Truncate(time.Minute)) {
				t.Errorf("%s is read as %s, %v", Format(moment), again, err)
			}
		}
	})
}

func TestBriefShowsAnyYearButThisOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(100 * Day) // into April 2000, in every zone
		for year, want := range map[int]string{
			1999: "1999-01-05 14:00", 2000: "Jan 05 14:00", 2001: "2001-01-05 14:00",
		} {
			if got := Brief(time.Date(year, 1, 5, 14, 0, 0, 0, time.Local)); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}
