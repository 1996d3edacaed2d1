// Command mutants shows that the tests can fail: it takes one safeguard at a time
// out of a copy of the product, and expects a test to go red. An argument picks the tests that have it in their names.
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
)

type mutant struct{ safeguard, file, old, with, pkg, test string }

const e2e, engine = "./tests/e2e", "./sessiond/internal/engine"

var mutants = []mutant{
	{
		"the floor", "sessiond/gate/floor.go",
		"writeFloor(allUsers, floor)", "writeFloor(allUsers, nil)",
		e2e, "TestFloorHoldsWithNoDaemonAndNoModule",
	},
	{
		"the owner check", "sessiond/slurm/adopt.go",
		"owner != a.UID", "owner != owner",
		e2e, "TestStepdThatMisbehaves/other-owner",
	},
	{
		"the state check", "sessiond/slurm/adopt.go",
		"state != api.Running", "false",
		e2e, "TestStepdThatMisbehaves/ending-on-second",
	},
	{
		"the proof", "pam/decide.go",
		"proven(placement, open, err)", "proven(placement, nil, err)",
		e2e, "TestLoginThatCannotBeProvenIsRefused",
	},
	{
		"the caller check", "sessiond/internal/server/calls.go",
		"allowed.rootOnly && c.UID != 0", "false",
		e2e, "TestOnlyRootPlacesLoginsAndReloads",
	},
	{
		"the wait for holders", "sessiond/booking/advance.go",
		"contests) && !g.heldByOthers(b.GPUs, b)", "func(l Leftover) bool { return contests(l) && false })",
		e2e, "TestReleasingAPartEndsNoWorkOnTheRest",
	},
	{
		"the check of systemd's drop-in", "sessiond/gate/check.go",
		"if hasDevices(path, rule.allow) {", "if true {",
		e2e, "TestFullRunGivesNoGPUAway",
	},
	{
		"the kernel's word before a hand-over", "sessiond/internal/engine/scan.go",
		"closed && s.proofs[uid] == nil && status.sends == send && status.inForce(l.target.Load(), uid)",
		"closed && status.sends == send",
		engine, "TestSimulation",
	},
	{
		"the wait for a rule that has yet to change", "sessiond/internal/engine/calendar.go",
		"!justEnded && l.shutOut(scan, uid)", "justEnded || l.shutOut(scan, uid)",
		engine, "TestSimulation",
	},
	{
		"the wait for a clock to settle", "sessiond/internal/engine/clock.go",
		"time.Since(c.since) >= settleTime", "true",
		engine, "TestSimulation",
	},
	{
		"the doubt about an unknown user", "sessiond/holders/judge.go",
		"!f.Account(p.owner()).Known", "false",
		engine, "TestSimulation",
	},
}

func main() {
	log.SetFlags(0)
	if err := tryAll(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func tryAll(ctx context.Context) (survivors error) {
	for _, m := range mutants {
		if len(os.Args) > 1 && !strings.Contains(m.test, os.Args[1]) {
			continue
		}
		if err := m.try(ctx); err != nil {
			survivors = errors.Join(survivors, fmt.Errorf("without %s: %w", m.safeguard, err))
		}
	}
	return survivors
}

func (m mutant) try(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "sessiond-mutant-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	rsync := exec.CommandContext(ctx, "rsync", "-a", "--exclude=/.*", "--exclude=/dist", "./", dir)
	if out, err := rsync.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	source, err := os.ReadFile(m.file)
	if err != nil || strings.Count(string(source), m.old) != 1 {
		return errors.Join(err, fmt.Errorf("%s must have %q once", m.file, m.old))
	}
	mutated := strings.Replace(string(source), m.old, m.with, 1)
	if err := os.WriteFile(filepath.Join(dir, m.file), []byte(mutated), 0o600); err != nil {
		return err
	}
	test := exec.CommandContext(ctx, "go", "test", "-C", dir, "-count=1", "-trimpath", m.pkg, "-run", m.test)
	out, _ := test.CombinedOutput() // a failure to build must not count
	_, failure, red := strings.Cut(string(out), "--- FAIL: ")
	if !red {
		return fmt.Errorf("%s did not go red:\n%s", m.test, out)
	}
	fmt.Printf("\nWithout %s:\n%.500s\n", m.safeguard, failure)
	return nil
}
