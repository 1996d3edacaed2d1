package engine

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// onMachine runs a test on a clock that moves only when all is waiting.
func onMachine(t *testing.T, test func(*machine)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newMachine(t, 1)) })
}

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) bookGPU(uid api.UID, index int) api.BookingID {
	m.t.Helper()
	want := booking.Want{Count: 1, Named: state.NamesOf(cards().Cards[index : index+1]),
		Length: when.Duration(time.Hour)}
	b, err := m.book(uid, want, false)
	m.must(err)
	return b.ID
}

func (m *machine) after(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (m *machine) opens(uid api.UID, want ...int) {
	m.t.Helper()
	synctest.Wait()
	var got api.Indexes
	if m.locked(func() { got = m.filters[uid] }); !slices.Equal(got, want) {
		m.t.Errorf("user %d opens %v, want %v", uid, got, want)
	}
}

func (m *machine) hasProblems(want bool) {
	m.t.Helper()
	if problems := m.Snapshot().Problems; len(problems) > 0 != want {
		m.t.Errorf("the problems are %q", problems)
	}
}

func TestGPUIsNotHandedOverUntilItsLastUserIsProvenToHaveLostIt(t *testing.T) {
	for _, f := range []fault{gateRefuses, gateTimesOut, filterFails, runFull, probeFails, scanFails} {
		t.Run(string(f), func(t *testing.T) {
			onMachine(t, func(m *machine) {
				id := m.bookGPU(ann, 0)
				m.set(f, true)
				m.must(m.release(id))
				m.bookGPU(bo, 0)
				m.after(time.Minute)
				m.opens(bo)
				m.hasProblems(true)
				m.set(f, false)
				m.reloadSystemd()
				m.after(3 * time.Second)
				m.opens(ann)
				m.opens(bo, 0)
				m.hasProblems(false)
			})
		})
	}
}

func TestRuleThatSomeoneRemovesIsPutBack(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.bookGPU(ann, 0)
		m.locked(func() { clear(m.dropIns) })
		m.reloadSystemd()
		m.opens(ann)
		m.after(round + tick)
		m.opens(ann, 0)
	})
}

func TestFloorStaysDueUntilItIsLaid(t *testing.T) {
	onMachine(t, func(m *machine) {
		auditing := m.config
		auditing.Policy.Enforce = false
		m.must(m.SetConfig(m.t.Context(), auditing))
		m.set(floorReadOnly, true)
		m.must(m.SetConfig(m.t.Context(), m.config))
		m.after(time.Minute)
		m.hasProblems(true)
		m.set(floorReadOnly, false)
		m.after(round + tick)
		m.locked(func() { m.must(m.divergence(m.Snapshot())) })
	})
}

func TestExemptUsersProcessOutlastsAnOutageOfTheDirectory(t *testing.T) {
	for f, opens := range map[fault][]int{directoryDown: nil, lookupsFail: {0, 1, 2, 3}} {
		onMachine(t, func(m *machine) {
			m.must(login(m.Engine, admin, 0))
			id, _ := m.hold(holder{uid: admin})
			m.set(f, true)
			m.must(m.SetConfig(m.t.Context(), m.config))
			m.bookGPU(ann, 0)
			m.after(time.Minute)
			m.opens(admin, opens...)
			m.opens(ann)
			if (daemon{machine: m}).Ended(id) {
				m.t.Errorf("%s: it was ended", f)
			}
			m.set(f, false)
			m.after(round + tick)
			m.opens(admin, 0, 1, 2, 3)
		})
	}
}

func TestRestartDoesNotTakeAnExemptUsersGPUsForAMoment(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.must(login(m.Engine, admin, 0))
		m.locked(func() { m.slow[admin] = 2 * time.Second })
		time.AfterFunc(time.Second, func() {
			if _, opened := m.hold(holder{uid: admin}); !opened {
				m.t.Error("the GPUs were closed")
			}
		})
		m.restart()
	})
}

func TestClockThatIsWrongForAMomentChangesNothing(t *testing.T) {
	for _, skew := range []time.Duration{when.Day, -5 * when.Day} {
		onMachine(t, func(m *machine) {
			id := m.bookGPU(ann, 0)
			before := *m.Snapshot().Calendar.Get(id)
			m.locked(func() { m.skew = skew })
			m.after(3 * time.Second)
			m.restart()
			m.locked(func() { m.skew = 0 })
			m.after(time.Minute)
			if b := m.Snapshot().Calendar.Get(id); b == nil || !b.Start.Equal(before.Start) ||
				!b.End.Equal(before.End) {
				m.t.Errorf("after a step of %s: %+v", skew, b)
			}
			m.opens(ann, 0)
		})
	}
}

func TestSuspendAndCorrectionEndWhatIsOver(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.bookGPU(ann, 0)
		m.locked(func() { m.suspended = 2 * time.Hour })
		m.after(tick)
		m.opens(ann)

		m.bookGPU(ann, 0)
		m.locked(func() { m.skew = 2 * time.Hour })
		m.after(settleTime - tick)
		m.opens(ann, 0)
		m.after(2 * tick)
		m.opens(ann)
	})
}

func TestSlowUserHoldsUpNobodyElse(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.bookGPU(cy, 1)
		m.hold(holder{uid: cy, gpu: 1})
		m.locked(func() { m.slow[cy] = time.Hour })
		go login(m.Engine, cy, 4*time.Second) //nolint:errcheck // it is the others who are tested
		for range 10 {
			from := time.Now()
			id := m.bookGPU(ann, 0)
			m.opens(ann, 0)
			m.must(login(m.Engine, bo, 0))
			if m.must(m.release(id)); time.Since(from) > 0 {
				m.t.Errorf("they waited for %s", time.Since(from))
			}
			m.after(time.Second)
		}
	})
}

func TestLoginDoesNotWaitForTheLoop(t *testing.T) {
	onMachine(t, func(m *machine) {
		slow := func(*booking.Calendar, booking.Ground) error { time.Sleep(time.Minute); return nil }
		go m.amend(ann, slow) //nolint:errcheck // it only takes time
		synctest.Wait()
		from := time.Now()
		if m.must(login(m.Engine, bo, 0)); time.Since(from) > 0 {
			m.t.Errorf("it waited for %s", time.Since(from))
		}
	})
}

func TestRuleDoesNotChangeUnderAProcessThatIsBeingPlaced(t *testing.T) {
	onMachine(t, func(m *machine) {
		id := m.bookGPU(ann, 0)
		go login(m.Engine, ann, 5*time.Second) //nolint:errcheck // it only takes time
		synctest.Wait()
		m.must(m.release(id))
		m.bookGPU(bo, 0)
		m.opens(ann, 0)
		m.opens(bo)
		m.after(7 * time.Second)
		m.opens(ann)
		m.opens(bo, 0)
	})
}

func TestFullDiskIsLoggedOnceAndOnceWhenItClears(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.bookGPU(ann, 0)
		m.set(diskFull, true)
		for range 20 {
			if _, err := m.book(bo, booking.Want{Count: 1, Length: when.Duration(time.Hour)}, false); err == nil {
				m.t.Error("a booking was acknowledged")
			}
			m.locked(func() { m.suspended += 5 * time.Minute })
			m.after(5 * time.Second)
		}
		m.opens(ann)
		m.set(diskFull, false)
		m.after(time.Minute)
		if entries := m.logged("no space left"); len(entries) != 2 || len(m.logged("no longer a problem")) != 1 {
			m.t.Errorf("got %q", entries)
		}
	})
}

func TestGPUThatCannotBeReadIsNotHandedOverAndCostsTheOthersNothing(t *testing.T) {
	onMachine(t, func(m *machine) {
		id, kept := m.bookGPU(ann, 0), m.bookGPU(cy, 1)
		m.hold(holder{uid: ann, deaf: true})
		partial := cards()
		partial.Cards, partial.Unread = partial.Cards[1:], partial.GPUs()[:1]
		m.must(m.SetDevices(m.t.Context(), state.Devices{Inventory: partial, InventoryErr: errInjected}))
		m.must(m.release(id))
		m.bookGPU(bo, 0)
		m.opens(cy, 1)
		m.must(m.release(kept))
		m.bookGPU(bo, 1)
		m.after(time.Minute)
		m.opens(bo, 1)
		m.must(m.SetDevices(m.t.Context(), state.Devices{Inventory: cards()}))
		m.after(time.Minute)
		m.opens(bo, 0, 1)
	})
}
