package engine

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

var (
	firstSeed = flag.Uint64("simulation.seed", 1, "the first seed")
	seeds     = flag.Uint64("simulation.seeds", 4, "how many seeds to try")
)

const steps = 2500

var allFaults = []fault{
	gateRefuses, gateTimesOut, filterFails, runFull, floorReadOnly, diskFull, scanFails, probeFails,
	directoryDown, lookupsFail, allSlow,
}

// simulation is users at work on a machine that keeps failing. The seed decides what they do and what fails,
// though not the order of goroutines that are ready at the same instant.
type simulation struct {
	*machine
	dice      *rand.Rand
	promised  map[api.BookingID]time.Time // each acknowledged booking lasts at least until then
	waited    map[api.BookingID]bool      // for a holder
	handovers int                         // of those
}

// The machine itself checks that no GPU is open to two claims, that nothing with a claim is signalled, and that no
// detached run starts twice.
func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := simulation{
					machine: newMachine(t, seed), dice: rand.New(rand.NewPCG(seed, 2)),
					promised: map[api.BookingID]time.Time{}, waited: map[api.BookingID]bool{},
				}
				for step := 1; step <= steps && !t.Failed(); step++ {
					s.act()
					if s.checkPromises(); step%250 == 0 {
						s.checkConverges()
					}
				}
				s.locked(func() {
					t.Logf("%d bookings, %d hand-overs after a holder, %d signals, %d detached runs",
						s.saved.LastID, s.handovers, s.signals, len(s.starts))
					if s.handovers < 10 || s.signals < 10 || len(s.starts) < 10 {
						t.Error("too few to prove anything")
					}
				})
			})
		})
	}
}

func (s *simulation) seconds(most int) time.Duration {
	return time.Duration(1+s.dice.IntN(most)) * time.Second
}

func (s *simulation) act() {
	uid := ann + api.UID(s.dice.IntN(4))
	switch n := s.dice.IntN(100); {
	case n < 16:
		s.bookSome(uid)
	case n < 24:
		s.changeSome()
	case n < 27:
		s.shareSome(uid)
	case n < 29:
		if len(s.Snapshot().Calendar.Batches) < 2 {
			_ = s.submit(uid, 1+s.dice.IntN(4), s.seconds(20)) // it may be refused
		}
	case n < 52:
		for gpu := range gpuCount {
			if uid != admin || s.dice.IntN(20) == 0 {
				s.hold(holder{uid, gpu, s.dice.IntN(2) == 0})
			}
		}
	case n < 58:
		s.locked(func() { maps.DeleteFunc(s.processes, func(_ process.ID, p holder) bool { return p.uid == uid }) })
	case n < 63:
		go login(s.Engine, uid, s.seconds(2000)/1000) //nolint:errcheck // one may fail in a storm
	case n < 78:
		s.disturb(uid)
	default:
		time.Sleep(s.seconds(3000) / 1000)
	}
}

func (s *simulation) bookSome(uid api.UID) {
	want := booking.Want{Count: 1 + s.dice.IntN(2), Length: when.Duration(s.seconds(25))}
	switch s.dice.IntN(4) {
	case 0:
		want.At = s.Snapshot().Now.Add(s.seconds(20))
	case 1:
		want.Count, want.Named = 1, state.NamesOf(cards().Cards[s.dice.IntN(gpuCount):][:1])
	}
	if b, err := s.book(uid, want, len(s.Snapshot().Calendar.Bookings) < 10); err == nil && b.State == api.Queued {
		s.promised[b.ID] = b.Made.Add(time.Duration(want.Length))
	} else if err == nil {
		s.promised[b.ID] = b.End
	}
}

func (s *simulation) changeSome() {
	bookings := s.Snapshot().Calendar.Bookings
	if len(bookings) == 0 {
		return
	}
	switch b, n := bookings[s.dice.IntN(len(bookings))], s.dice.IntN(3); {
	case n == 0:
		end := b.End.Add(s.seconds(15))
		err := s.amend(b.UID, func(c *booking.Calendar, g booking.Ground) error {
			if _, err := c.Meant(b.ID, b.UID, nil); err != nil {
				return err
			}
			return c.Extend(b.ID, end, booking.Limits{}, g)
		})
		if err == nil && !b.Run {
			s.promised[b.ID] = end
		}
	case n == 1 && len(b.GPUs) > 1 && b.State == api.Active:
		_ = s.release(b.ID, b.GPUs[0]) // the promise about the rest stands either way
	case s.release(b.ID) == nil:
		delete(s.promised, b.ID)
	}
}

func (s *simulation) disturb(uid api.UID) {
	switch n := s.dice.IntN(20); {
	case n < 7:
		s.set(allFaults[s.dice.IntN(len(allFaults))], true)
	case n < 11:
		s.mend()
	case n < 13:
		s.reloadSystemd()
	case n < 15:
		s.restart()
	case n == 15:
		s.locked(func() { s.slow[uid] = s.seconds(20) })
	case n == 16:
		s.locked(func() { s.suspended += s.seconds(30) })
	case n == 17:
		time.AfterFunc(s.seconds(3), func() { s.locked(func() { s.skew = 0 }) })
		s.locked(func() { s.skew = (s.seconds(20) - 10500*time.Millisecond) * 86400 })
	case n == 18:
		s.locked(func() { s.floor = false })
	default:
		_ = s.SetConfig(context.Background(), s.config) // fails only when its context ends
	}
}

func (s *simulation) mend() {
	s.locked(func() {
		clear(s.faults)
		clear(s.slow)
	})
}

// checkPromises also counts the hand-overs that had to wait for a holder.
func (s *simulation) checkPromises() {
	snapshot := s.Snapshot()
	for id, end := range s.promised {
		if b := snapshot.Calendar.Get(id); !s.now().Before(end) {
			delete(s.promised, id)
		} else if b == nil || b.End.Before(end) {
			s.t.Errorf("booking %d was promised until %s, and at %s is %+v", id, end, s.now(), b)
		}
	}
	for _, b := range snapshot.DescribeAll(snapshot.Current().Bookings) {
		if b.State == api.Active && s.waited[b.ID] {
			s.handovers++
		}
		s.waited[b.ID] = b.WaitsFor != nil
	}
}

// checkConverges ends every fault. The exempt user lets go, since nothing else would make them.
func (s *simulation) checkConverges() {
	s.mend()
	s.locked(func() {
		maps.DeleteFunc(s.processes, func(_ process.ID, p holder) bool { return p.uid == admin })
	})
	var err error
	for range 60 {
		time.Sleep(time.Second)
		synctest.Wait()
		if s.locked(func() { err = s.divergence(s.Snapshot()) }); err == nil {
			return
		}
	}
	s.t.Errorf("a minute after the last fault: %v", err)
}

// divergence says how the machine differs from what its calendar asks for.
func (m *machine) divergence(s *state.Snapshot) (err error) {
	differ := func(what string, got, want any) {
		if fmt.Sprint(got) != fmt.Sprint(want) {
			err = errors.Join(err, fmt.Errorf("%s: %v, want %v", what, got, want))
		}
	}
	want := map[api.UID]api.Indexes{}
	for _, b := range s.Calendar.Bookings {
		due := !b.Start.After(m.now())
		differ(fmt.Sprint("booking ", b.ID, " is active"), b.State == api.Active, due && b.End.After(m.now()))
		for _, uid := range b.Users() {
			if due && !b.Nested {
				want[uid] = append(want[uid], state.IndexesOf(s.CardsOf(b.GPUs))...)
			}
		}
	}
	if _, present := m.filters[admin]; present {
		want[admin] = state.IndexesOf(s.Inventory.Cards)
	}
	for uid := ann; uid <= admin; uid++ {
		slices.Sort(want[uid])
		differ(fmt.Sprint("the filter of user ", uid), m.filters[uid], want[uid])
		differ(fmt.Sprint("the drop-in of user ", uid), m.dropIns[uid], want[uid])
	}
	differ("problems", s.Problems, []string{})
	differ("the floor is laid", m.floor, true)
	differ("the calendar is saved", reflect.DeepEqual(m.saved, s.Calendar), true)
	differ("the fallback", m.fallback, s.Fallback())
	return err
}
