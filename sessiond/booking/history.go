package booking

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

type recordKey struct {
	id   api.BookingID
	made int64 // a restored calendar can repeat a number
}

// History returns the ended bookings, oldest first, and a warning for the lines that it had to leave out.
func (s Store) History() (records []Record, warnings []string, err error) {
	file, err := os.Open(s.historyFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	places := map[recordKey]int{}
	var damaged []int
	for lines, number := bufio.NewReader(file), 1; ; number++ {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) { // a line without its end is still being written
			break
		}
		if err != nil {
			return nil, nil, err
		}
		record, err := api.Document[Record](line).Decode()
		key := recordKey{record.ID, record.Made.Unix()}
		if i, seen := places[key]; err != nil || record.Version != FormatVersion {
			damaged = append(damaged, number)
		} else if seen {
			records[i] = record
		} else {
			places[key], records = len(records), append(records, record)
		}
	}
	if damaged != nil {
		warnings = []string{fmt.Sprintf("%s:%d cannot be read; such lines are left out, %d in all", s.historyFile(), damaged[0], len(damaged))}
	}
	return records, warnings, nil
}

// Ledger is History with the bookings that are under way, as if they ended now. Those have no Ending.
func (s Store) Ledger(now time.Time) ([]Record, []string, error) {
	c, err := s.Load()
	if err != nil {
		return nil, nil, err
	}
	records, warnings, err := s.History()
	records = slices.DeleteFunc(records, func(r Record) bool {
		b := c.Get(r.ID)
		return b != nil && b.Made.Equal(r.Made)
	})
	for _, b := range c.Select(func(b Booking) bool { return b.State == api.Active }) {
		records = append(records, b.Record(now, ""))
	}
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
}

// Whose is the user's name, or "(maintenance)".
func (r Record) Whose() string {
	if r.Maintenance {
		return "(maintenance)"
	}
	return r.User
}

// Usages adds the records up by user, the largest first.
func Usages(records []Record, from, until time.Time) []Usage {
	byUser := map[string]Usage{}
	for _, r := range records {
		if hours := r.GPUHours(from, until); hours > 0 {
			sum := byUser[r.Whose()]
			byUser[r.Whose()] = Usage{r.Whose(), sum.Bookings + 1, sum.GPUHours + hours}
		}
	}
	usages := slices.AppendSeq([]Usage{}, maps.Values(byUser))
	slices.SortFunc(usages, func(a, b Usage) int {
		return cmp.Or(cmp.Compare(b.GPUHours, a.GPUHours), strings.Compare(a.User, b.User))
	})
	return usages
}
