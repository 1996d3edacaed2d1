package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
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

func choiceFile(uid api.UID) string { return filepath.Join(choicesDir, uid.String()+".json") }

func readChoice(uid api.UID) (api.Choice, error) {
	stored, err := api.ReadDocument[storedChoice](choiceFile(uid))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return api.NoChoice, nil
	case err != nil:
		return api.NoChoice, err
	case stored.Version != choiceVersion:
		return api.NoChoice, fmt.Errorf("%s has format %d, not %d", choiceFile(uid), stored.Version, choiceVersion)
	}
	return stored.Job, nil
}

func writeChoice(uid api.UID, choice api.Choice) error {
	return writeDocument(choiceFile(uid), storedChoice{choiceVersion, choice})
}
