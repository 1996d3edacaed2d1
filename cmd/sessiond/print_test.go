package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestStatusFitsItsColumnsWhateverIsInIt(t *testing.T) {
	long, now := strings.Repeat("name", 8), time.Now()
	g := api.GPUStatus{
		GPU: api.GPU{Index: 15, Model: "NVIDIA RTX PRO 6000 Blackwell Server Edition"}, State: api.GPUPending,
		Load:   api.Load{MemoryUsedMiB: new(294000), MemoryTotalMiB: new(294912), Percent: new(100)},
		Claims: []api.Claim{{User: long, Job: 4294967, Until: now}, {User: long, Job: 4294968, Until: now}},
	}
	for pid := range 100 {
		g.Holders = append(g.Holders, api.Holder{
			PID: 4194000 + pid, User: long, Name: api.Text(strings.Repeat("\x1b", 14) + fmt.Sprint(pid%10)),
			Standing: api.Stray, Stage: api.Terminated,
		})
	}
	var screen strings.Builder
	printStatus(&screen, api.Status{
		GPUs:     []api.GPUStatus{g},
		Queue:    []api.Booking{{User: long, Count: 8, GPUs: api.Indexes{0}, Position: 1, Start: now}},
		Warnings: []string{strings.Repeat("word ", 50)},
	}, false)
	for line := range strings.Lines(screen.String()) {
		if len(line) > columns+1 || strings.Contains(line, "\x1b") {
			t.Errorf("%q", line)
		}
	}
}

func TestTimelineKeepsToTheDaysWhenTheClocksChange(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	at := func(day, hour int) time.Time { return time.Date(2027, 3, day, hour, 0, 0, 0, berlin) }
	bookings := []api.Booking{
		{User: "ann", GPUs: api.Indexes{0}, Start: at(27, 8), End: at(29, 0)},
		{User: "adam", GPUs: api.Indexes{0, 1}, Start: at(29, 9), End: at(29, 18)},
		{Maintenance: true, GPUs: api.Indexes{1}, Start: at(27, 20), End: at(27, 21)},
	}
	var screen strings.Builder
	printTimeline(&screen, api.Indexes{0, 1}, bookings, marksOf(bookings), at(27, 12), 0)
	const want = `
       |Sat 27                 |Sun 28                 |Mon 29
GPU 0              aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.........ddddddddd......
GPU 1              ........#....................................ddddddddd......
`
	if got := "\n" + screen.String(); got != want {
		t.Errorf("got%swant%s", got, want)
	}
}

// promlint is what "promtool check metrics" runs.
func TestMetricsPassPrometheussLint(t *testing.T) {
	var text strings.Builder
	printMetrics(&text, api.Metrics{
		Logins:       map[api.Outcome]int{api.Booked: 3},
		GPUs:         map[api.GPUState]int{api.GPUFree: 1},
		Strays:       map[api.Standing]int{api.Stray: 0},
		Kills:        map[string]int{"SIGTERM": 1},
		DecisionTime: api.Histogram{Bounds: []float64{0.005, 1}, Counts: []int{1, 2}, Count: 3, Sum: 2.5},
	})
	problems, err := promlint.New(strings.NewReader(text.String())).Lint()
	const lastBucket = "\nsessiond_login_decision_seconds_bucket{le=\"+Inf\"} 3\n"
	if err != nil || len(problems) > 0 || !strings.Contains(text.String(), lastBucket) {
		t.Errorf("%v, %v in:\n%s", problems, err, &text)
	}
}

func TestTimesNeedNoQuotes(t *testing.T) {
	for line, want := range map[string]string{
		"book --at tomorrow 9:00 --for 2 hours --wait": "book|--at|tomorrow 9:00|--for|2 hours|--wait",
		"extend --by 1h 12":                            "extend|--by|1h|12",
		"extend --until mon 6 pm 12":                   "extend|--until|mon 6 pm|12",
		"book --note --at 9 pm":                        "book|--note|--at|9|pm",
		"run --until 18:00 bash":                       "run|--until|18:00|bash",
		"run --wait train --at 9 pm":                   "run|--wait|train|--at|9|pm",
		"run -- train --for 2 hours":                   "run|--|train|--for|2|hours",
	} {
		if got := joinTimes(rootCommand(), strings.Fields(line)); !slices.Equal(got, strings.Split(want, "|")) {
			t.Errorf("%s: got %q", line, got)
		}
	}
}
