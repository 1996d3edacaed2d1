package booking

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func (m *machine) submit(t *testing.T, uid api.UID, name api.Text, runs, parallel int) api.BookingID {
	t.Helper()
	template := openEnded(uid, 1)
	template.Name, m.Boot = name, "first"
	id, err := m.Submit(Batch{Template: template, Sweep: runs > 1, Runs: runs, Parallel: parallel}, m.Ground)
	must(t, err)
	m.launch()
	return id
}

func (m *machine) launch() {
	m.turn()
	m.Launch(m.Ground)
}

func TestSweepsTakeTurnsWithOneWaiterEach(t *testing.T) {
	m := newMachine()
	m.submit(t, 1, "", api.MaxSweep, 0)
	m.submit(t, 2, "", api.MaxSweep, 0)
	var order []string
	for range 8 {
		m.Now = m.Now.Add(time.Minute)
		running, _ := m.On(m.GPUs[3])
		m.Finish(running.ID, new(0), m.Now)
		m.launch()
		next, _ := m.On(m.GPUs[3])
		order = append(order, next.User)
	}
	if strings.Join(order, "") != "12121212" || len(m.Bookings) != 6 {
		t.Errorf("the order was %s, and there are %d bookings", order, len(m.Bookings))
	}
}

func TestRebootInterruptsWhatHadStartedAndKeepsTheRest(t *testing.T) {
	m, store := newMachine(), Store(t.TempDir())
	id := m.submit(t, 1, "lr", 5, 2)
	must(t, store.Save(m.Calendar))
	var err error
	m.Calendar, err = store.Load()
	must(t, err)
	m.Boot = "second"
	m.launch()
	batch := m.Batch(id)
	got := fmt.Sprintln(batch.Failed, batch.Tasks[0].Index, batch.Tasks[1].Index, m.Unfiled[1].Ending)
	if got != "2 3 4 interrupted\n" {
		t.Errorf("got %s", got)
	}
}

func TestRunThatOutlastsItsBookingIsFiledAgainWithItsStatus(t *testing.T) {
	m, store := newMachine(), Store(t.TempDir())
	id := m.submit(t, 1, "base", 1, 0)
	m.End(id, m.Now, Expired)
	if _, task := m.Task(id); task.Stopped || m.CloseBatches() != nil {
		t.Errorf("got %+v", task)
	}
	m.Finish(id, new(3), m.Now)
	must(t, store.Save(m.Calendar))
	records, _, err := store.History()
	if err != nil || len(records) != 1 || records[0].Ending != Expired || *records[0].Exit != 3 ||
		m.CloseBatches() == nil {
		t.Errorf("got %+v, %v", records, err)
	}
}

func TestReleaseOfSeveralIsAllOrNothing(t *testing.T) {
	m := newMachine()
	sweep, others := m.submit(t, 1, "lr", 9, 2), m.submit(t, 2, "base", 1, 0)
	for name, want := range map[string]string{
		"base": "no run named", others.String(): "only they or root", "99": "no booking 99",
	} {
		_, err := m.ReleaseNamed([]string{"lr", name}, 1, m.Now)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if len(m.Bookings) != 3 {
		t.Fatalf("%d bookings are left", len(m.Bookings))
	}
	_, err := m.ReleaseAll(1, m.Now)
	must(t, err)
	if m.launch(); len(m.Bookings) != 1 || !m.Batch(sweep).Tasks[1].Stopped {
		t.Errorf("got %+v", m.Calendar)
	}
}
