// Package e2e tests the installed product in the lab, by logging in and opening devices.
// Each test has a fresh machine to itself, which its subtests share.
package e2e

import (
	"context"
	"flag"
	"os"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

var (
	platform = lab.PlatformFromEnv()
	machines sync.Map // by the name of the test

	// A box mostly waits, so a few fit beside the guest.
	boxTurns = make(chan struct{}, 2)

	// Tests take turns in one guest, which is put back for each.
	guestTurn sync.Mutex
	guest     *lab.Machine
	saved     = map[lab.Snapshot]bool{}
)

const bareGuest, enabledGuest lab.Snapshot = "bare", "enabled"

func TestMain(m *testing.M) {
	// Tests wait for a machine, and must not keep those that need another kind from starting.
	_ = flag.Set("test.parallel", "1000") // fails only for an unknown flag
	m.Run()
	if guest != nil {
		guest.Stop()
	}
}

// inLab gives a test a machine with the product enabled: a box, or the guest where there can be no box.
func inLab(t *testing.T) {
	t.Helper()
	if !platform.Native {
		inGuest(t)
		return
	}
	inBareLab(t)
	install(t)
}

// inBareLab is inLab with a machine that has never seen the product.
func inBareLab(t *testing.T) {
	t.Helper()
	if !platform.Native {
		inBareGuest(t)
		return
	}
	inBareBox(t, "")
}

// inBareBox is inBareLab with a further program installed, which only a box can have.
func inBareBox(t *testing.T, layer lab.Layer) {
	t.Helper()
	if !platform.Native {
		t.Skip("it needs a box")
	}
	platform := platform
	platform.Layer = layer
	t.Parallel()
	boxTurns <- struct{}{}
	t.Cleanup(func() { <-boxTurns })
	began := time.Now()
	box, err := lab.Start(t.Context(), platform, os.Stdout)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(box.Stop)
	use(t, box, began)
}

// inGuest is inLab for a test that needs a kernel of its own: to hold a stand-in GPU open, or for modules,
// DRM, consoles, the CPU controller, the clock or a power cut.
func inGuest(t *testing.T) {
	t.Helper()
	if restored := takeGuest(t, enabledGuest); !restored {
		install(t)
		for _, user := range []string{"alice", "bob"} { // starting their managers takes the emulator seconds
			login(t, user).Close()
		}
		saveGuest(t, enabledGuest)
	}
}

func inBareGuest(t *testing.T) {
	t.Helper()
	takeGuest(t, bareGuest)
}

// takeGuest waits for the guest, and restores a snapshot. If that has not been saved yet, the guest is bare.
func takeGuest(t *testing.T, wanted lab.Snapshot) (restored bool) {
	t.Helper()
	if os.Getenv("LAB_BACKEND") == "native" {
		t.Skip("it needs the guest")
	}
	t.Parallel()
	guestTurn.Lock()
	t.Cleanup(guestTurn.Unlock)
	began := time.Now()
	var err error
	switch {
	case saved[wanted]:
		err = guest.Restore(t.Context(), wanted)
	case saved[bareGuest]:
		err = guest.Restore(t.Context(), bareGuest)
	default:
		emulated := platform
		emulated.Native = false
		if guest, err = lab.Start(context.Background(), emulated, os.Stdout); err == nil {
			saveGuest(t, bareGuest)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	use(t, guest, began)
	return saved[wanted]
}

func saveGuest(t *testing.T, name lab.Snapshot) {
	t.Helper()
	if err := guest.Save(t.Context(), name); err != nil {
		t.Fatal(err)
	}
	saved[name] = true
}

func use(t *testing.T, m *lab.Machine, began time.Time) {
	machines.Store(t.Name(), m)
	ready := time.Since(began)
	t.Cleanup(func() {
		// The time that "go test" prints includes the wait for a turn.
		t.Logf("had its machine for %.1f s, ready after %.1f s", time.Since(began).Seconds(), ready.Seconds())
		if t.Failed() {
			journal, _ := m.Root().Run("journalctl -q --no-hostname -o short-precise -n 20 -t sessiond")
			t.Logf("the end of the journal:\n%s", journal)
		}
	})
}

func install(t *testing.T, enableFlags ...string) {
	t.Helper()
	if err := machine(t).Install(t.Context()); err != nil {
		t.Fatal(err)
	}
	root(t).run("sessiond enable %s", strings.Join(enableFlags, " "))
}

func installTool(t *testing.T, name string) {
	t.Helper()
	if err := machine(t).InstallTool(t.Context(), name); err != nil {
		t.Fatal(err)
	}
}

// machine returns the machine of a test, or of the test that it is part of.
func machine(t *testing.T) *lab.Machine {
	t.Helper()
	for name := t.Name(); name != "."; name = path.Dir(name) {
		if m, has := machines.Load(name); has {
			return m.(*lab.Machine)
		}
	}
	t.Fatal("a test must begin with inLab or inGuest")
	return nil
}

// afterSubtest puts something back for the next subtest. A test's own machine is thrown away as it is.
func afterSubtest(t *testing.T, putBack func()) {
	if !hasOwnMachine(t) {
		t.Cleanup(putBack)
	}
}

func hasOwnMachine(t *testing.T) bool {
	_, own := machines.Load(t.Name())
	return own
}
