package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/notify"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/nss"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

const (
	ann, bo, cy, admin api.UID = 1000, 1001, 1002, 1003 // admin is exempt by a group
	gpuCount                   = 4
)

// fault is a way in which a part of the machine fails, for as long as it is set.
type fault string

const (
	gateRefuses   fault = "systemd refuses"
	gateTimesOut  fault = "systemd acts, but its answer is lost"
	filterFails   fault = "a narrower filter does not load, and systemd does not say so"
	runFull       fault = "/run is full"
	floorReadOnly fault = "/etc is read-only"
	diskFull      fault = "the disk is full"
	scanFails     fault = "the scan fails"
	probeFails    fault = "the probe fails"
	directoryDown fault = "the directory is down"
	lookupsFail   fault = "lookups fail"
	allSlow       fault = "everything is slow"
)

var errInjected = errors.New("injected")

// machine stands in for systemd, the kernel, NSS, the disk and the clock. It fails its test as soon as a GPU is open
// to two users who do not share it, is opened while another still holds it, or a process with a claim is sent a signal.
type machine struct {
	t *testing.T

	mu     sync.Mutex
	random *rand.Rand
	faults map[fault]bool
	slow   map[api.UID]time.Duration // how long a user's lookups take

	booted          time.Time
	suspended, skew time.Duration
	lastRead        time.Time // the true time when the daemon last read the clock
	bootTime        time.Time

	filters, dropIns map[api.UID]api.Indexes // what each slice may open now, and after a reload of systemd
	floor            bool
	fallback         api.Fallback
	saved            booking.Calendar
	processes        map[process.ID]holder
	lastPID          int

	parties  map[int]party // by GPU
	commands map[api.BookingID]*command
	starts   map[api.BookingID]int
	scope    string // of every process, if not a login's
	loads    map[string]api.Load

	journal []string
	signals int

	config state.Config
	*Engine
	stop context.CancelFunc
}

type holder struct {
	uid  api.UID
	gpu  int
	deaf bool // to SIGTERM
}

func cards() (inventory gpu.Inventory) {
	for i := range gpuCount {
		inventory.Cards = append(inventory.Cards, gpu.Card{GPU: api.GPU{
			Index: i, Bus: fmt.Sprint("bus-", i), Device: api.Device{Major: 195, Minor: uint32(i)}, Managed: true,
		}})
	}
	return inventory
}

// newMachine starts a daemon that books GPUs and kills strays. It must be called inside synctest.Test.
func newMachine(t *testing.T, seed uint64) *machine {
	m := &machine{
		t: t, random: rand.New(rand.NewPCG(seed, 1)), faults: map[fault]bool{}, slow: map[api.UID]time.Duration{},
		booted: time.Now(), filters: map[api.UID]api.Indexes{}, dropIns: map[api.UID]api.Indexes{},
		processes: map[process.ID]holder{}, config: state.Config{Policy: policy.Default(), Mode: policy.ModeBooking},
	}
	m.parties, m.commands, m.starts = map[int]party{}, map[api.BookingID]*command{}, map[api.BookingID]int{}
	m.config.Policy.Exempt.Groups = []string{"admins"}
	m.config.Policy.Strays = policy.Strays{Action: policy.Kill, Interval: when.Duration(2 * time.Second),
		Grace: when.Duration(3 * time.Second)}
	m.restart()
	t.Cleanup(func() {
		m.stop()
		time.Sleep(time.Hour) // for all that the daemon has started to end
	})
	return m
}

// restart kills the daemon wherever it is, and starts another.
func (m *machine) restart() {
	if m.stop != nil {
		m.stop()
	}
	ctx, stop := context.WithCancel(context.Background())
	d := daemon{m, ctx}
	e, err := Start(ctx, Parts{
		Gate: d, Store: d, Scanner: d, Clock: d, Accounts: d, Processes: d, Notifier: d, Log: slog.New(d),
		Meter: d, Launcher: d,
	}, m.config, state.Devices{Inventory: cards()})
	if m.Engine, m.stop = e, stop; err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *machine) set(f fault, on bool) { m.locked(func() { m.faults[f] = on }) }

func (m *machine) now() time.Time { return time.Now().Add(m.suspended) }

// reloadSystemd brings back the rules that were written down.
func (m *machine) reloadSystemd() {
	m.locked(func() {
		for uid := range m.filters {
			m.filter(uid, m.dropIns[uid])
		}
	})
}

// filter changes what the kernel lets a user open.
func (m *machine) filter(uid api.UID, open api.Indexes) {
	before := m.filters[uid]
	m.filters[uid] = open
	for _, index := range open {
		for other, theirs := range m.filters {
			if uid != admin && other != admin && !m.together(uid, other, index) && slices.Contains(theirs, index) {
				m.t.Errorf("GPU %d is open to users %d and %d", index, uid, other)
			}
		}
		for id, p := range m.processes {
			if uid != admin && p.uid != admin && !m.together(uid, p.uid, index) && p.gpu == index &&
				!slices.Contains(before, index) {
				m.t.Errorf("GPU %d was opened to user %d while process %d of user %d held it", index, uid, id.PID,
					p.uid)
			}
		}
	}
}

// hold starts a process that opens a GPU, if the kernel lets it.
func (m *machine) hold(p holder) (id process.ID, opened bool) {
	m.locked(func() {
		if opened = slices.Contains(m.filters[p.uid], p.gpu); opened {
			m.lastPID++
			id = process.ID{PID: m.lastPID}
			m.processes[id] = p
		}
	})
	return id, opened
}

// daemon is the machine as one run of the daemon sees it. Once that has been killed, its calls do nothing.
type daemon struct {
	*machine
	life context.Context
}

// call takes some time, and then runs unless the daemon is dead or one of the faults is set.
func (d daemon) call(do func() error, faults ...fault) (err error) {
	var takes time.Duration
	d.locked(func() {
		if d.faults[allSlow] {
			takes = time.Duration(d.random.ExpFloat64() * float64(400*time.Millisecond))
		}
	})
	time.Sleep(takes)
	d.locked(func() {
		if err = errInjected; d.life.Err() == nil &&
			!slices.ContainsFunc(faults, func(f fault) bool { return d.faults[f] }) {
			err = do()
		}
	})
	return err
}

func nothing() error { return nil }

func (d daemon) write(path string, do func()) error {
	if d.call(func() error { do(); return nil }, diskFull) != nil {
		return &fs.PathError{Op: "write", Path: path, Err: unix.ENOSPC}
	}
	return nil
}

func (d daemon) Publish(s *state.State) error {
	d.noteParties(s)
	return d.write("fallback.json", func() { d.fallback = s.Fallback() })
}

func (d daemon) Users(context.Context) (users []api.UID, err error) {
	err = d.call(func() error { users = slices.Sorted(maps.Keys(d.filters)); return nil }, gateRefuses)
	return users, err
}

func opensOf(rule gate.Rule) (open api.Indexes) {
	for i := range gpuCount {
		if allow := rule.DeviceAllow(); slices.Contains(allow, "char-*") ||
			slices.Contains(allow, fmt.Sprint("/dev/char/195:", i)) {
			open = append(open, i)
		}
	}
	return open
}

func (d daemon) SetUser(_ context.Context, uid api.UID, rule gate.Rule) error {
	return d.call(func() error {
		open := opensOf(rule)
		if !d.faults[runFull] {
			d.dropIns[uid] = open
		}
		for _, left := range d.saved.Leftovers {
			index := left.GPU.Index
			if d.faults[filterFails] && left.UID == uid && slices.Contains(d.filters[uid], index) &&
				!slices.Contains(open, index) {
				open = append(slices.Clone(open), index)
			}
		}
		if d.filter(uid, open); d.faults[gateTimesOut] {
			return errInjected
		}
		return nil
	}, gateRefuses)
}

func (d daemon) CheckUser(uid api.UID, rule gate.Rule) error {
	return d.call(func() error {
		if saved, is := d.dropIns[uid]; !is || !slices.Equal(saved, opensOf(rule)) {
			delete(d.dropIns, uid)
			return errors.New("the rule was not saved")
		}
		return nil
	})
}

func (d daemon) Opens(_ context.Context, _ *state.State, uid api.UID) (open api.Indexes, err error) {
	err = d.call(func() error { open = slices.Clone(d.filters[uid]); return nil }, probeFails)
	return open, err
}

func (d daemon) SetFloor(_ context.Context, s *state.State) ([]string, error) {
	return nil, d.call(func() error { d.floor = s.Policy.Enforce; return nil }, gateRefuses, floorReadOnly)
}

func (d daemon) CheckFloor(s *state.State, _ []string) error {
	return d.call(func() error { return map[bool]error{true: errors.New("no floor")}[d.floor != s.Policy.Enforce] })
}

func (d daemon) Throttle(context.Context, *state.State, func(api.UID) (bool, bool)) (Throttling, error) {
	return Throttling{}, d.call(nothing, gateRefuses)
}

func (d daemon) Load() (c booking.Calendar, _ error) {
	d.locked(func() { c = d.saved.Clone() })
	return c, nil
}

func (d daemon) Save(c booking.Calendar) error {
	return d.write("bookings.json", func() { d.saved = c.Clone(); d.saved.Unfiled = nil })
}

func (d daemon) RecordKills([]api.Kill) error { return d.write("kills.json", func() {}) }

func (d daemon) BootTime() (boot time.Time) {
	d.locked(func() { boot = d.bootTime })
	return boot
}

func (d daemon) SaveBootTime(boot time.Time) error {
	return d.call(func() error { d.bootTime = boot; return nil }, runFull)
}

func (d daemon) Now() (wall time.Time, sinceBoot time.Duration) {
	d.locked(func() {
		if wall, sinceBoot = d.now().Add(d.skew), d.now().Sub(d.booted); d.life.Err() == nil {
			d.lastRead = d.now()
		}
	})
	return wall, sinceBoot
}

func (d daemon) Scan(context.Context, *state.State) (scan state.Scan, err error) {
	err = d.call(func() error {
		scan.Accounts = map[api.UID]holders.Account{}
		for id, p := range d.processes {
			scan.Holders = append(scan.Holders, holders.Process{
				ID: id, UID: p.uid, Devices: []api.Device{cards().Cards[p.gpu].Device},
				Place: process.Place{
					Unit: "/user.slice/" + process.SliceOf(p.uid) + "/" + cmp.Or(d.scope, "session-1.scope"),
				},
			})
			if !d.faults[directoryDown] && !d.faults[lookupsFail] && d.slow[p.uid] == 0 {
				scan.Accounts[p.uid] = holders.Account{Exempt: p.uid == admin, Known: true}
			}
		}
		return nil
	}, scanFails)
	return scan, errors.Join(err, d.call(nothing)) // the machine moves on before the answer arrives
}

func (d daemon) Exemption(ctx context.Context, _ api.Accounts, uid api.UID) (exempt bool, err error) {
	var takes time.Duration
	d.locked(func() { takes = d.slow[uid] })
	select {
	case <-time.After(takes):
	case <-ctx.Done():
		return false, ctx.Err()
	}
	err = d.call(func() error {
		if d.faults[directoryDown] {
			return nss.ListedError{Kind: "group", Name: "admins"}
		}
		exempt = uid == admin
		return nil
	}, lookupsFail)
	return exempt, err
}

func (d daemon) Signal(id process.ID, signal unix.Signal) (err error) {
	d.locked(func() {
		p, alive := d.processes[id]
		if !alive || d.life.Err() != nil {
			err = process.ErrEnded
			return
		}
		claimed := slices.ContainsFunc(d.saved.Bookings, func(b booking.Booking) bool {
			has := slices.ContainsFunc(b.GPUs, func(g booking.GPU) bool { return g.Index == p.gpu })
			return has && b.Admits(p.uid) && b.State != api.Queued && !b.Start.After(d.lastRead) &&
				b.End.After(d.lastRead)
		})
		if d.signals++; claimed || p.uid == admin {
			d.t.Errorf("process %d of user %d has a claim on GPU %d, and was sent %s", id.PID, p.uid, p.gpu, signal)
		}
		if signal == unix.SIGKILL || !p.deaf {
			delete(d.processes, id)
		}
	})
	return err
}

func (d daemon) Ended(id process.ID) (ended bool) {
	d.locked(func() { _, alive := d.processes[id]; ended = !alive })
	return ended
}

func (daemon) Exiting(process.ID) bool { return false }

func (d daemon) Send(n notify.Notice, _ []string) {
	if n.Runs != nil {
		n.Message += fmt.Sprint(" To runs ", n.Runs)
	}
	d.locked(func() { d.journal = append(d.journal, n.Message) })
}

func (d daemon) Handle(_ context.Context, record slog.Record) error {
	d.Send(notify.Notice{Message: record.Message}, nil)
	return nil
}

func (daemon) Enabled(context.Context, slog.Level) bool { return true }
func (d daemon) WithAttrs([]slog.Attr) slog.Handler     { return d }
func (d daemon) WithGroup(string) slog.Handler          { return d }

func (m *machine) amend(uid api.UID, change Change) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_, err := m.Amend(ctx, uid, change)
	return err
}

// book returns the booking as it was entered.
func (m *machine) book(uid api.UID, want booking.Want, wait bool) (b booking.Booking, err error) {
	err = m.amend(uid, func(c *booking.Calendar, g booking.Ground) error {
		id, err := c.Book(booking.Booking{UID: uid, User: uid.String(), Want: want}, wait, g)
		if err == nil {
			b = *c.Get(id)
		}
		return err
	})
	return b, err
}

func (m *machine) release(id api.BookingID, gpus ...booking.GPU) error {
	return m.amend(0, func(c *booking.Calendar, g booking.Ground) error {
		if _, err := c.Meant(id, 0, nil); err != nil {
			return err
		}
		return c.Release(id, gpus, booking.Released, g.Now)
	})
}

// login takes as long as placing does.
func login(e *Engine, uid api.UID, placing time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return e.Place(ctx, uid, func(Placing) error { time.Sleep(placing); return nil })
}

func (m *machine) logged(phrase string) (entries []string) {
	m.locked(func() {
		entries = slices.DeleteFunc(slices.Clone(m.journal), func(entry string) bool {
			return !strings.Contains(entry, phrase)
		})
	})
	return entries
}
