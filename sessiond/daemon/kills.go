package daemon

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// killsFile has the last signals that the daemon sent. The journal has them all, but users cannot read that.
const (
	killsFile    = api.StateDir + "/kills.json"
	killsVersion = 1
	keptKills    = 1000
)

type storedKills struct {
	Version int        `json:"version"`
	Kills   []api.Kill `json:"kills"`
}

func (k storedKills) Format() int { return k.Version }

func readKills() ([]api.Kill, error) {
	stored, err := api.ReadFormat[storedKills](killsFile, killsVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return stored.Kills, err
}

func keepKills(latest []api.Kill) error {
	if latest == nil {
		return nil
	}
	kills, err := readKills()
	if err != nil {
		return fmt.Errorf("no signal is recorded until this file is removed: %w", err)
	}
	kills = append(kills, latest...)
	return writeDocument(killsFile, storedKills{killsVersion, kills[max(0, len(kills)-keptKills):]})
}
