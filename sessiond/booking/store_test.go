package booking

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The files in testdata/format1 are as format 1 was first written. Never regenerate them.
func TestFormat1OpensWhole(t *testing.T) {
	const stored Store = "testdata/format1"
	c, err := stored.Load()
	must(t, err)
	records, warnings, err := stored.History()
	if err != nil || warnings != nil {
		t.Fatal(err, warnings)
	}
	c.Unfiled = records
	copied := Store(t.TempDir())
	must(t, copied.Save(c))
	for _, file := range []func(Store) string{Store.calendarFile, Store.historyFile} {
		want, _ := os.ReadFile(file(stored))
		if got, err := os.ReadFile(file(copied)); err != nil || string(got) != string(want) {
			t.Errorf("got %s, %v\nwant %s", got, err, want)
		}
	}
}

func TestDamagedCalendarIsRefusedAndKept(t *testing.T) {
	good, err := os.ReadFile("testdata/format1/bookings.json")
	must(t, err)
	edit := func(old, with string) string { return strings.Replace(string(good), old, with, 1) }
	for text, want := range map[string]string{
		"":                                     "damaged",
		"{}":                                   "no format version",
		strings.Repeat("\x00", 4096):           "damaged",
		string(good[:len(good)/2]):             "damaged",
		edit(`"version":1`, `"version":9`):     "from a newer gpu-sessiond",
		edit(`"state":"active"`, `"state":""`): "no known state",
		edit(`"last_id":4`, `"last_id":1`):     "out of order",
		edit(`"gpus":[`, `"gpux":[`):           "lacks its user, its GPUs or its time",
		edit(`"start":"2027-01-05T11:00:00Z"`, `"start":"2027-01-05T10:00:00Z"`): "overlaps another",
	} {
		store := Store(t.TempDir())
		must(t, os.WriteFile(store.calendarFile(), []byte(text), 0o600))
		c, err := store.Load()
		kept, _ := os.ReadFile(store.calendarFile())
		if err == nil || !strings.Contains(err.Error(), want) || c.Bookings != nil || string(kept) != text {
			t.Errorf("%.60q: got %v, want %s", text, err, want)
		}
	}
}

func TestHistoryOutlastsCrashes(t *testing.T) {
	m, store := newMachine(), Store(t.TempDir())
	id := m.book(t, request(1, 2, hours(4)), false)
	must(t, store.Save(m.Calendar))
	saved, err := os.ReadFile(store.calendarFile())
	must(t, err)

	// The power goes after the history has a release and half a line, and before the calendar is replaced.
	released := m.Clone()
	released.End(id, m.Now.Add(time.Hour), Released)
	must(t, store.Save(released))
	history, err := os.ReadFile(store.historyFile())
	must(t, err)
	must(t, os.WriteFile(store.historyFile(), append(history, history[:20]...), 0o600))
	must(t, os.WriteFile(store.calendarFile(), saved, 0o600))

	usage := func(want string, warned int) {
		t.Helper()
		records, warnings, err := store.Ledger(m.Now)
		got := fmt.Sprint(Usages(records, time.Time{}, m.Now))
		if err != nil || got != want || len(warnings) != warned {
			t.Errorf("got %s, %q, %v, want %s", got, warnings, err, want)
		}
	}
	m.after(2 * time.Hour)
	usage("[{1 1 4 0 false}]", 0)
	must(t, m.Release(id, m.GPUs[:1], Released, m.Now))
	m.after(3 * time.Hour)
	must(t, store.Save(m.Calendar))
	usage("[{1 1 6 0 false}]", 1)

	must(t, os.Remove(store.calendarFile()))
	if c, err := store.Load(); err != nil || !reflect.DeepEqual(c, Calendar{LastID: api.BookingID(1)}) {
		t.Errorf("a new calendar beside the history: got %+v, %v", c, err)
	}
}

func TestPartOfACardIsStoredInAFormatThatEarlierReleasesRefuse(t *testing.T) {
	part := GPU{Bus: "0000:3b:00.0", Part: Part{Name: "gi1/ci0", Profile: "1g.10gb"}}
	for where, c := range map[string]Calendar{
		"booked":     {Bookings: []Booking{{GPUs: []GPU{part}}}},
		"queued for": {Bookings: []Booking{{Want: Want{Named: []GPU{part}}}}},
		"given back": {Bookings: []Booking{{Returned: []Use{{GPU: part}}}}},
		"in a sweep": {Batches: []Batch{{Template: Booking{Want: Want{Named: []GPU{part}}}}}},
		"left over":  {Leftovers: []Leftover{{GPU: part}}},
	} {
		if got := c.format(); got != 4 {
			t.Errorf("%s: format %d", where, got)
		}
	}
}
