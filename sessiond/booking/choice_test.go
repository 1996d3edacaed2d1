package booking

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

var (
	a100  = api.Model{Vendor: api.NVIDIA, Name: "NVIDIA A100", Memory: 80 * api.GiB}
	t4    = api.Model{Vendor: api.NVIDIA, Name: "Tesla T4", Memory: 16 * api.GiB}
	mig   = api.Model{Vendor: api.NVIDIA, Name: "NVIDIA A100", Profile: "1g.10gb", MIG: true, Memory: 10 * api.GiB}
	mi210 = api.Model{Vendor: api.AMD, Name: "Instinct MI210"}

	// meets is written apart from the product's matching.
	meets = map[api.Needs][]api.Model{
		{}: {a100, t4, mig, mi210}, {Model: "a100"}: {a100}, {Model: "1g.10gb"}: {mig},
		{Memory: 16 * api.GiB}: {a100, t4}, {Model: "t4,mig", Memory: 12 * api.GiB}: {t4},
	}
)

func byClause(x, y api.Needs) int { return strings.Compare(x.Clause(), y.Clause()) }

func machineOf(models ...api.Model) *machine {
	m := newMachine()
	m.GPUs, m.Models = nil, map[GPU]api.Model{}
	for i, model := range models {
		m.GPUs = append(m.GPUs, GPU{UUID: fmt.Sprint("GPU-", i), Bus: fmt.Sprint("bus-", i), Index: i})
		m.Models[m.GPUs[i]] = model
	}
	return m
}

func needing(uid api.UID, count int, needs api.Needs) Booking {
	b := request(uid, count, hours(1))
	b.Want.Needs = needs
	return b
}

func TestWhichGPUsARequestGets(t *testing.T) {
	for _, c := range []struct {
		machine []api.Model
		count   int
		needs   api.Needs
		want    string // for each of several such requests, until one has to wait
	}{
		{[]api.Model{mig, a100, t4}, 1, api.Needs{}, "1 2 0"},
		{[]api.Model{t4, a100, a100, t4}, 2, api.Needs{}, "0,3 1,2"},
		{[]api.Model{t4, a100, a100, a100}, 2, api.Needs{}, "1,2 0,3"},
		{[]api.Model{t4, mi210, a100, mi210, mi210, t4}, 2, api.Needs{}, "0,5 1,3"},
		{[]api.Model{mig, mig, a100, t4}, 2, api.Needs{}, "2,3"},
		{[]api.Model{a100, mig, mig, mig}, 2, api.Needs{}, "1,2"},
		{[]api.Model{mig, t4, a100, a100}, 1, api.Needs{Model: "a100"}, "2 3"},
		{[]api.Model{a100, a100, mig, mig}, 2, api.Needs{Model: "1g.10gb"}, "2,3"},
		{[]api.Model{mig, a100, mi210, t4}, 1, api.Needs{Memory: 8 * api.GiB}, "3 1 0"},
		{[]api.Model{t4, a100, mi210}, 1, api.Needs{Memory: 40 * api.GiB}, "1"},
	} {
		m, gets := machineOf(c.machine...), strings.Fields(c.want)
		for _, gpus := range gets {
			m.is(t, m.book(t, needing(1, c.count, c.needs), false), "active "+gpus+" 09:00-10:00")
		}
		_, err := m.Book(needing(2, c.count, c.needs), false, m.Ground)
		if busy, is := errors.AsType[*BusyError](err); !is || len(busy.InTheWay) != len(gets) || busy.MaxGPUs != 0 ||
			!busy.Earliest.Equal(m.Now.Add(time.Hour)) {
			t.Errorf("%+v: got %+v", c, err)
		}
	}
}

func TestImpossibleRequestSaysWhatTheMachineHas(t *testing.T) {
	m := machineOf(a100, mig, a100, mi210)
	const has = "You can book these:\n  GPUs 0,2: NVIDIA A100 (80G)\n" +
		"  GPU 1: 1g.10gb instance of NVIDIA A100 (10G)\n  GPU 3: Instinct MI210 (memory unknown)"
	for want, b := range map[string]Booking{
		`there is no GPU of model "h100\x1b"`:         needing(1, 1, api.Needs{Model: "h100\x1b"}),
		"whose memory is unknown":                     needing(1, 1, api.Needs{Memory: 81 * api.GiB}),
		`model "a100", but this machine has only 2`:   needing(1, 3, api.Needs{Model: "a100"}),
		"a mix of two vendors, or of MIG instances":   needing(1, 3, api.Needs{}),
		"5 GPUs, but only 1 to 4 are possible here. ": needing(1, 5, api.Needs{}),
	} {
		_, err := m.Book(b, true, m.Ground)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || !strings.Contains(got, has) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestLaterBookingKeepsToWholeCardsThatAreHeld(t *testing.T) {
	m := machineOf(mig, a100)
	m.Holds = []Hold{{m.GPUs[1], 2}}
	b := request(1, 1, hours(1))
	b.Want.At = m.Now.Add(time.Hour)
	id := m.book(t, b, false)
	m.is(t, m.book(t, request(3, 1, hours(1)), false), "active 0 09:00-10:00")
	m.after(time.Hour)
	m.is(t, id, "pending 1 10:00-11:00")
}

func TestRunInsideABookingKeepsToItsNeeds(t *testing.T) {
	m := machineOf(t4, a100)
	m.book(t, request(1, 2, hours(2)), false)
	run := needing(1, 1, api.Needs{Model: "a100"})
	run.Run = true
	m.is(t, m.book(t, run, true), "active 1 09:00-11:00")
	m.is(t, m.book(t, run, true), "queued 1 11:00-12:00")
}

func TestNeedsOutlastARestartAndAnUnknownMemory(t *testing.T) {
	m, store := machineOf(t4, a100), Store(t.TempDir())
	isFormat := func(version string) {
		t.Helper()
		must(t, store.Save(m.Calendar))
		if text, _ := os.ReadFile(store.calendarFile()); !strings.HasPrefix(string(text), `{"version":`+version) {
			t.Errorf("want format %s: %s", version, text)
		}
	}
	large := needing(1, 1, api.Needs{Memory: 40 * api.GiB})
	first := m.book(t, large, false)
	isFormat("1")
	second, third := m.book(t, large, true), m.book(t, large, true)
	isFormat("3")

	var err error
	m.Calendar, err = store.Load()
	must(t, err)
	known := m.Models
	m.Models = nil // the driver has not answered yet
	m.turn()
	isFormat("3")
	m.Calendar, err = store.Load()
	must(t, err)
	m.Models = known
	must(t, m.Release(first, nil, Released, m.Now))
	m.turn()
	m.is(t, second, "active 1 09:00-10:00")
	must(t, m.Extend(second, m.Now.Add(2*time.Hour), Limits{}, m.Ground))
	m.is(t, third, "queued 1 11:00-12:00")
}

func (w *world) checkChoices() error {
	for _, b := range w.Select(func(b Booking) bool { return b.Want.Named == nil && w.Models != nil }) {
		for _, gpu := range b.GPUs {
			model, first := w.Models[gpu], w.Models[b.GPUs[0]]
			if !slices.Contains(meets[b.Want.Needs], model) || model.Vendor != first.Vendor || model.MIG != first.MIG {
				return fmt.Errorf("booking %d has %s and %s", b.ID, first, model)
			}
		}
		if b.GPUs == nil && b.Want.Until.IsZero() {
			return fmt.Errorf("booking %d has no place", b.ID)
		}
	}
	return nil
}

func TestEveryBookingOnAMixedMachineHasWhatItNeeds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld()
		w.machine = machineOf(rapid.SliceOfN(rapid.SampledFrom(meets[api.Needs{}]), 4, 7).Draw(t, "machine")...)
		w.FIFO = rapid.Bool().Draw(t, "fifo")
		t.Repeat(w.actions())
	})
}
