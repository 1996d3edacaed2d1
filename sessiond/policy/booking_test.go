package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestOwnLimitsComeFirstAndThenTheMostGenerousGroups(t *testing.T) {
	p, err := load(t, `[booking]
max_gpus = 2
[booking.groups.students]
max_gpus = 1
max_duration = "8h"
[booking.groups."vision.lab"]
max_gpus = 4
[booking.groups]
staff = { max_gpus = 0, horizon = "30d" }
[booking.users.ann]
max_duration = "4h"`)
	if err != nil {
		t.Fatal(err)
	}
	for names, want := range map[string]string{
		"": "{2 3d 14d}", "students": "{1 8h 14d}", "students vision.lab": "{4 8h 14d}",
		"staff vision.lab": "{0 3d 30d}", "ann students": "{1 4h 14d}",
	} {
		got, err := p.Booking.limits(func(a api.Accounts) (bool, error) {
			return slices.Contains(strings.Fields(names), append(a.Users, a.Groups...)[0]), nil
		})
		if err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, %v, want %s", names, got, err, want)
		}
	}
}
