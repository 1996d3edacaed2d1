package host

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
)

// killsFile has the last signals that the daemon sent. The journal has them all, but users cannot read that.
const (
	killsFile    = api.StateDir + "/kills.json"
	killsVersion = 1
	keptKills    = 1000
)

// bootTimeFile is under /run, so that it is about this boot.
const bootTimeFile = api.RuntimeDir + "/boot-time.json"

// Store is an engine.Store.
type Store struct{ booking.Store }

type storedKills struct {
	Version int        `json:"version"`
	Kills   []api.Kill `json:"kills"`
}

func (k storedKills) Format() int { return k.Version }

// Kills returns the last signals, oldest first.
func Kills() ([]api.Kill, error) {
	stored, err := api.ReadFormat[storedKills](killsFile, killsVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return stored.Kills, err
}

// RecordKills adds to Kills.
func (Store) RecordKills(latest []api.Kill) error {
	kills, err := Kills()
	if err != nil {
		return fmt.Errorf("no more signals are saved until you remove this file: %w", err)
	}
	kills = append(kills, latest...)
	return durable.WriteDocument(killsFile, storedKills{killsVersion, kills[max(0, len(kills)-keptKills):]}, 0o600)
}

// BootTime is zero if none was saved since the boot.
func (Store) BootTime() time.Time {
	boot, _ := api.ReadDocument[time.Time](bootTimeFile)
	return boot
}

// SaveBootTime keeps it until the next boot.
func (Store) SaveBootTime(boot time.Time) error {
	return durable.WriteDocument(bootTimeFile, boot, 0o600)
}
