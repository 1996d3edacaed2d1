package daemon

import (
	"errors"
	"io/fs"
	"reflect"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

const inventoryTimeout = 5 * time.Second

// watcher notices drivers coming and going, and keeps a stuck GPU from hanging the daemon.
type watcher struct {
	root    fs.FS
	survey  gpu.Survey
	err     error
	pending chan inventoryResult // of a read that has not returned
}

type inventoryResult struct {
	inventory gpu.Inventory
	err       error
}

// changed takes a new survey, and compares it with the last.
func (w *watcher) changed() bool {
	last := w.survey
	w.survey, w.err = gpu.TakeSurvey(w.root)
	return !reflect.DeepEqual(last, w.survey)
}

// inventory asks the driver about the GPUs of the last survey.
func (w *watcher) inventory() (gpu.Inventory, error) {
	stuck := errors.New("the NVIDIA driver does not answer")
	if w.err != nil {
		return gpu.Inventory{}, w.err
	}
	if w.pending != nil && len(w.pending) == 0 {
		return gpu.Inventory{}, stuck
	}
	survey, pending := w.survey, make(chan inventoryResult, 1)
	go func() {
		inventory, err := survey.Inventory(w.root)
		pending <- inventoryResult{inventory, err}
	}()
	select {
	case result := <-pending:
		w.pending = nil
		return result.inventory, result.err
	case <-time.After(inventoryTimeout):
		w.pending = pending
		return gpu.Inventory{}, stuck
	}
}
