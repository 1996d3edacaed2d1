// Command mutants shows that the end-to-end tests can fail: it takes one safeguard at a time
// out of a copy of the product, and expects a test to go red.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

type mutant struct{ safeguard, file, old, with, test string }

var mutants = []mutant{
	{"the floor", "sessiond/gate/floor.go", "writeFloor(allUsers, floor)", "writeFloor(allUsers, nil)", "TestFloorHoldsWithNoDaemonAndNoModule"},
	{"the owner check", "sessiond/slurm/adopt.go", "owner != a.UID", "owner != owner", "TestStepdThatMisbehaves/other-owner"},
	{"the state check", "sessiond/slurm/adopt.go", "state != api.Running", "false", "TestStepdThatMisbehaves/ending-on-second"},
	{"the proof", "pam/decide.go", "proven(placement, open, err)", "proven(placement, nil, err)", "TestLoginThatCannotBeProvenIsRefused"},
	{"the caller check", "sessiond/daemon/calls.go", "allowed == rootOnly && c.uid != 0", "false", "TestOnlyRootPlacesLoginsAndReloads"},
	{"the wait for holders", "sessiond/booking/advance.go", "!contested && !g.heldByOthers(b.GPUs, b.UID)", "(contested || true)", "TestReleasingAPartEndsNoWorkOnTheRest"},
}

func main() {
	log.SetFlags(0)
	if err := tryAll(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func tryAll(ctx context.Context) (survivors error) {
	guest, err := lab.Start(ctx, lab.PlatformFromEnv(), os.Stdout)
	if err != nil {
		return err
	}
	defer guest.Stop()
	for _, m := range mutants {
		if err := m.try(ctx, guest); err != nil {
			survivors = errors.Join(survivors, fmt.Errorf("without %s: %w", m.safeguard, err))
		}
	}
	return survivors
}

func (m mutant) try(ctx context.Context, guest *lab.Guest) error {
	dir, err := os.MkdirTemp("", "sessiond-mutant-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if out, err := exec.CommandContext(ctx, "rsync", "-a", "--exclude=/.*", "--exclude=/dist", "./", dir).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	source, err := os.ReadFile(m.file)
	if err != nil || strings.Count(string(source), m.old) != 1 {
		return errors.Join(err, fmt.Errorf("%s must have %q once", m.file, m.old))
	}
	if err := os.WriteFile(filepath.Join(dir, m.file), []byte(strings.Replace(string(source), m.old, m.with, 1)), 0o600); err != nil {
		return err
	}
	test := exec.CommandContext(ctx, "go", "test", "-C", dir, "-count=1", "-trimpath", "./tests/e2e", "-run", m.test)
	test.Env = append(os.Environ(), fmt.Sprint("LAB_PORT=", guest.Port))
	out, _ := test.CombinedOutput() // a failure to build must not count
	_, failure, red := strings.Cut(string(out), "--- FAIL: ")
	if !red {
		return fmt.Errorf("%s did not go red:\n%s", m.test, out)
	}
	fmt.Printf("\nWithout %s:\n%.500s\n", m.safeguard, failure)
	return nil
}
