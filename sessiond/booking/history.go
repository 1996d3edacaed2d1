package booking

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// recordKey tells the records of one booking from those of another.
type recordKey struct {
	id   api.BookingID
	made int64 // a restored calendar can repeat a number
}

// eachLine leaves out a last line without its end, which is still being written.
func eachLine(file *os.File, visit func(number int, line []byte)) error {
	lines := bufio.NewReader(io.NewSectionReader(file, 0, math.MaxInt64))
	for number := 1; ; number++ {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		visit(number, line)
	}
}

// lastLines finds the line that counts for each booking. A crash can make one end twice.
func lastLines(file *os.File) (map[recordKey]int, error) {
	last := map[recordKey]int{}
	return last, eachLine(file, func(number int, line []byte) {
		var head struct {
			Version int           `json:"version"`
			ID      api.BookingID `json:"id"`
			Made    time.Time     `json:"made"`
		}
		if json.Unmarshal(line, &head) == nil && head.Version == FormatVersion {
			last[recordKey{head.ID, head.Made.Unix()}] = number
		}
	})
}

// EachEnded visits the ended bookings, oldest first, without keeping them. It warns of the lines that it left out.
func (s Store) EachEnded(visit func(Record)) (warnings []string, err error) {
	file, err := os.Open(s.historyFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	last, err := lastLines(file)
	if err != nil {
		return nil, err
	}
	var firstDamaged, damaged int
	err = eachLine(file, func(number int, line []byte) {
		var record Record
		if json.Unmarshal(line, &record) != nil || record.Version != FormatVersion {
			firstDamaged, damaged = cmp.Or(firstDamaged, number), damaged+1
		} else if last[recordKey{record.ID, record.Made.Unix()}] == number {
			visit(record)
		}
	})
	if damaged > 0 {
		warnings = append(warnings,
			fmt.Sprintf("%s:%d cannot be read; damaged lines are skipped, %d in all", s.historyFile(), firstDamaged,
				damaged))
	}
	return warnings, err
}

// EachRecord is EachEnded, and then the bookings that are under way, as if they ended now. Those have no Ending.
func (s Store) EachRecord(now time.Time, visit func(Record)) (warnings []string, err error) {
	c, err := s.Load()
	if err != nil {
		return nil, err
	}
	current := map[recordKey]bool{}
	for _, b := range c.Bookings {
		current[recordKey{b.ID, b.Made.Unix()}] = true
	}
	warnings, err = s.EachEnded(func(r Record) {
		if !current[recordKey{r.ID, r.Made.Unix()}] {
			visit(r)
		}
	})
	for _, b := range c.Select(func(b Booking) bool { return b.State == api.Active }) {
		visit(b.Record(now, ""))
	}
	return warnings, err
}

// History is EachEnded, all at once.
func (s Store) History() (records []Record, warnings []string, err error) {
	warnings, err = s.EachEnded(func(r Record) { records = append(records, r) })
	return records, warnings, err
}

// Ledger is EachRecord, all at once.
func (s Store) Ledger(now time.Time) (records []Record, warnings []string, err error) {
	warnings, err = s.EachRecord(now, func(r Record) { records = append(records, r) })
	return records, warnings, err
}

// GPUHours is how much the booking had between two times.
func (r Record) GPUHours(from, until time.Time) (hours float64) {
	if r.Start.IsZero() {
		return 0
	}
	for _, use := range r.GPUs {
		hours += max(0, earlier(use.Until, until).Sub(later(r.Start, from)).Hours())
	}
	return hours
}

// Usage is one user's share of a period.
type Usage struct {
	User     string  `json:"user"`
	Bookings int     `json:"bookings"`
	GPUHours float64 `json:"gpu_hours"`
	// BusyHours are those of GPUHours in which a GPU was seen to compute. They mean nothing unless Measured.
	BusyHours float64 `json:"busy_hours"`
	Measured  bool    `json:"measured"`
}

// Whose is the user's name, or "(maintenance)".
func (r Record) Whose() string {
	if r.Maintenance {
		return "(maintenance)"
	}
	return r.User
}

// Tally adds records up by user.
type Tally map[string]Usage

// Add counts what a booking had between two times.
func (t Tally) Add(r Record, from, until time.Time) {
	if hours := r.GPUHours(from, until); hours > 0 {
		sum := t[r.Whose()]
		t[r.Whose()] = Usage{
			User: r.Whose(), Bookings: sum.Bookings + 1, GPUHours: sum.GPUHours + hours,
			BusyHours: sum.BusyHours + r.busyHours(hours), Measured: sum.Measured || r.Load.Measured > 0,
		}
	}
}

// Usages returns the sums, the largest first.
func (t Tally) Usages() []Usage {
	usages := slices.AppendSeq([]Usage{}, maps.Values(t))
	for i, u := range usages { // a reading can stand for more time than a short run had
		usages[i].BusyHours = min(u.BusyHours, u.GPUHours)
	}
	slices.SortFunc(usages, func(a, b Usage) int {
		return cmp.Or(cmp.Compare(b.GPUHours, a.GPUHours), strings.Compare(a.User, b.User))
	})
	return usages
}

// Usages adds the records up by user, the largest first.
func Usages(records []Record, from, until time.Time) []Usage {
	tally := Tally{}
	for _, r := range records {
		tally.Add(r, from, until)
	}
	return tally.Usages()
}
