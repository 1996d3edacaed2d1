// Package e2e tests the installed product in the lab guest, by logging in and opening devices.
// The tests share one guest, so they run one at a time and each puts back what it changed.
package e2e

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

var guest *lab.Guest

func TestMain(m *testing.M) {
	if err := runInGuest(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runInGuest(m *testing.M) (err error) {
	ctx := context.Background()
	if guest, err = lab.Start(ctx, lab.PlatformFromEnv(), os.Stdout); err != nil {
		return err
	}
	defer guest.Stop()
	if err := guest.Install(ctx); err != nil {
		return err
	}
	if _, err := guest.Root().Run("sessiond enable"); err != nil {
		return err
	}
	m.Run()
	return nil
}
