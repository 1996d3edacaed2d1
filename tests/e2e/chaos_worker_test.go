package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// worker is a user who logs in again and again. Any command of theirs may fail in a storm, so they
// keep their own account of what they may have, and of what they were promised.
type worker struct {
	t      *testing.T
	user   string
	random *rand.Rand

	rounds, logins, withGPU atomic.Int64
	withGPUBefore           int64 // at the last wantProgress

	asked    []int       // the GPUs that they have asked for, and not seen gone since
	promised api.Booking // acknowledged, and not yet asked to be released
	holder   string      // the boot, and the pid of their process on it
}

func (w *worker) run(ctx context.Context, work func(*worker, *lab.Login)) {
	for ; ctx.Err() == nil; w.rounds.Add(1) {
		round, cancel := context.WithTimeout(ctx, patience/2) // after a power cut nothing answers
		if login, err := machine(w.t).Login(round, w.user, lab.PublicKey); err == nil {
			context.AfterFunc(round, login.Close)
			work(w, login)
		}
		cancel()
	}
}

func (w *worker) awaitRound() {
	w.t.Helper()
	before := w.rounds.Load()
	eventually(w.t, func() error {
		if w.rounds.Load() == before {
			return errors.New(w.user + " is stuck")
		}
		return nil
	})
}

// wantProgress keeps a storm from passing because nobody gets a GPU any more.
func (w *worker) wantProgress() {
	w.t.Helper()
	now := w.withGPU.Load()
	if now == w.withGPUBefore {
		w.t.Errorf("%s has had no GPU in %d faults", w.user, powerCutEvery)
	}
	w.withGPUBefore = now
}

// opened returns the GPUs' own nodes that the login opens, and false if it was refused or cut off.
func (w *worker) opened(login *lab.Login) (whereAmIOutput string, gpus []string, in bool) {
	out, err := login.Run(whereAmI)
	if err != nil {
		return "", nil, false
	}
	opened, err := parseOpened(out)
	if err != nil && !strings.Contains(out, "ENOENT") { // the driver loads after a boot
		w.t.Error(err)
	}
	gpus = slices.DeleteFunc(opened, func(node string) bool { return slices.Contains(sharedNodes, node) })
	w.logins.Add(1)
	w.withGPU.Add(int64(min(1, len(gpus))))
	return out, gpus, true
}

var inJob = regexp.MustCompile(`/step_extern.*\njob=(\d+)\.`)

func (w *worker) useSlurm(login *lab.Login) {
	out, gpus, in := w.opened(login)
	if !in {
		return
	}
	job := inJob.FindStringSubmatch(out)
	if job == nil && len(gpus) > 0 || len(gpus) > 1 {
		w.t.Errorf("%s has GPUs without a claim:\n%s", w.user, out)
	}
	if job != nil {
		owner, err := login.Run("squeue -h -t all -o %u -j " + job[1])
		if err == nil && owner != w.user && owner != "" {
			w.t.Errorf("%s is in %s's job:\n%s", w.user, owner, out)
		}
	}
	command := "squeue -h --me | grep -q . || sbatch -o /dev/null --gres=gpu:1 --wrap 'sleep 1d'"
	if n := w.random.IntN(8); job != nil && n < 4 || n == 0 { // a job that failed to start is held
		command = "scancel --me"
	}
	_, _ = login.Run("timeout 5 sh -c \"" + command + "\"")
}

func (w *worker) useBookings(login *lab.Login) {
	out, gpus, in := w.opened(login)
	if !in {
		return
	}
	for _, gpu := range gpus {
		if !slices.ContainsFunc(w.asked, func(index int) bool { return node(index) == gpu }) {
			w.t.Errorf("%s has a GPU without a claim, having asked for %v:\n%s", w.user, w.asked, out)
		}
	}
	listed, err := login.Run("timeout 5 sessiond bookings --json")
	calendar, decodeErr := api.Document[api.Bookings](listed).Decode()
	if err != nil || decodeErr != nil {
		return
	}
	own := slices.DeleteFunc(calendar.Bookings, func(b api.Booking) bool { return b.User != w.user })
	asPromised := func(b api.Booking) bool { return b.ID == w.promised.ID && slices.Equal(b.GPUs, w.promised.GPUs) }
	if w.promised.ID != 0 && !slices.ContainsFunc(own, asPromised) {
		w.t.Errorf("%+v is lost from:\n%s", w.promised, listed)
	}
	w.checkHolder(login)
	switch {
	case len(own) == 0:
		w.book(login)
	case w.random.IntN(2) == 0:
		w.promised, w.holder = api.Booking{}, ""
		release := fmt.Sprint("pkill -U $UID -x hold; timeout 5 sessiond release ", own[0].ID)
		if _, err := login.Run(release); err == nil && len(own) == 1 {
			w.asked = nil
		}
	}
}

const thisBoot = "$(cat /proc/sys/kernel/random/boot_id)"

func (w *worker) book(login *lab.Login) {
	index := w.random.IntN(2) // the others are Carol's and the exempt users'
	w.asked = append(w.asked, index)
	out, err := login.Run(fmt.Sprintf("timeout -s KILL 5 sessiond book --json --for 30d --gpu-ids %d", index))
	if receipt, decodeErr := api.Document[api.Receipt](out).Decode(); err == nil && decodeErr == nil {
		w.promised = receipt.Booking
		hold := fmt.Sprintf("pid=$(hold -b %s) && echo %s $pid", node(index), thisBoot)
		if holder, err := login.Run(hold); err == nil {
			w.holder = holder
		}
	}
}

func (w *worker) checkHolder(login *lab.Login) {
	if boot, pid, holds := strings.Cut(w.holder, " "); holds {
		check := fmt.Sprintf("test %s != %s || "+isAlive+" || echo ended", thisBoot, boot, pid)
		if out, _ := login.Run(check); out == "ended" {
			w.t.Errorf("%s's process %s was ended during their booking", w.user, pid)
		}
	}
}
