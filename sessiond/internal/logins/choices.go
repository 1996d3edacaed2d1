package logins

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
)

// choicesDir has a file for each user who has run "sessiond job use".
const (
	choicesDir    = api.StateDir + "/choices"
	choiceVersion = 1
)

type storedChoice struct {
	Version int        `json:"version"`
	Job     api.Choice `json:"job"`
}

func (c storedChoice) Format() int { return c.Version }

func choiceFile(uid api.UID) string { return filepath.Join(choicesDir, uid.String()+".json") }

func readChoice(uid api.UID) (api.Choice, error) {
	stored, err := api.ReadFormat[storedChoice](choiceFile(uid), choiceVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return api.NoChoice, nil
	}
	return stored.Job, err
}

func writeChoice(uid api.UID, choice api.Choice) error {
	return durable.WriteDocument(choiceFile(uid), storedChoice{choiceVersion, choice}, 0o600)
}
