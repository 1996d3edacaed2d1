// Package spool keeps the commands, environments, logs and exit statuses of detached runs, in their user's home.
// Only that user's processes use it. The daemon knows nothing of a batch's directory but its name, the key.
package spool

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
)

// format is that of a batch's files.
const format = 1

// Spec is what a batch runs, and how. It is stored as a gob, which unlike JSON keeps bytes that are not UTF-8.
type Spec struct {
	Commands  [][]string
	Dir       string
	Env       []string
	Umask     int
	OpenFiles uint64 // the soft limit, which the daemon cannot see: Go's runtime has raised it
}

// Batch is a detached run or a sweep.
type Batch struct {
	Version int               `json:"version"`
	Machine string            `json:"machine"` // a home can be shared
	ID      api.BookingID     `json:"id"`      // 0 until the daemon has taken it
	Made    time.Time         `json:"made"`
	Request api.SubmitRequest `json:"request"`

	dir string
}

// Format is the version of the batch's files.
func (b Batch) Format() int { return b.Version }

// root goes by the account and not by the environment, which a run that systemd starts does not have.
func root() (string, error) {
	account, err := user.Current()
	if err != nil {
		return "", err
	}
	return filepath.Join(account.HomeDir, ".local/state/sessiond/runs"), nil
}

func thisMachine() string {
	id, _ := os.ReadFile("/etc/machine-id") // without it, all machines are one
	return strings.TrimSpace(string(id))
}

// Create stores a batch, so that it outlasts a power cut. It completes the request.
func Create(request api.SubmitRequest, spec Spec) (Batch, error) {
	request.Key, request.Runs = rand.Text()[:26], len(spec.Commands)
	parent, err := root()
	if err != nil {
		return Batch{}, err
	}
	b := Batch{Version: format, Machine: thisMachine(), Made: time.Now(), Request: request}
	b.dir = filepath.Join(parent, request.Key)
	var encoded bytes.Buffer
	if err = cmp.Or(gob.NewEncoder(&encoded).Encode(spec), os.MkdirAll(b.dir, 0o700)); err == nil {
		err = cmp.Or(durable.Replace(b.file("spec"), encoded.Bytes(), 0o600), b.Save())
	}
	if err != nil {
		b.Discard()
		return b, fmt.Errorf("a detached run keeps its command and its log in %s, which cannot be written: %w",
			parent, err)
	}
	return b, nil
}

func (b Batch) file(name string) string { return filepath.Join(b.dir, name) }

// Save stores the batch's fields.
func (b Batch) Save() error { return durable.WriteDocument(b.file("batch.json"), b, 0o600) }

// Discard removes a batch that the daemon has refused.
func (b Batch) Discard() { _ = os.RemoveAll(b.dir) }

// Open returns the batch with a key.
func Open(key string) (Batch, error) {
	parent, err := root()
	if err != nil {
		return Batch{}, err
	}
	b, err := api.ReadFormat[Batch](filepath.Join(parent, key, "batch.json"), format)
	b.dir = filepath.Join(parent, key)
	return b, err
}

// Find returns the user's latest batch on this machine that has a number or a name, or without one their latest.
func Find(name string) (latest Batch, _ error) {
	parent, err := root()
	if err != nil {
		return latest, err
	}
	keys, err := os.ReadDir(parent)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return latest, err
	}
	machine := thisMachine()
	for _, key := range keys {
		b, err := Open(key.Name())
		named := name == "" || name == b.ID.String() || name == string(b.Request.Each.Name)
		if err == nil && named && b.ID != 0 && b.Machine == machine && b.Made.After(latest.Made) {
			latest = b
		}
	}
	if latest.dir == "" {
		return latest, fmt.Errorf("you have no detached run or sweep %.70q in %s; \"sessiond bookings\" and "+
			"\"sessiond history\" list their names", name, parent)
	}
	return latest, nil
}

// Spec reads what the batch runs.
func (b Batch) Spec() (spec Spec, _ error) {
	file, err := os.Open(b.file("spec"))
	if err != nil {
		return spec, err
	}
	defer file.Close()
	err = gob.NewDecoder(file).Decode(&spec)
	return spec, err
}

// Log is the path of a run's output. Indexes are from 1.
func (b Batch) Log(index int) string { return b.file(strconv.Itoa(index) + ".log") }

func (b Batch) statusFile(index int) string { return b.file(strconv.Itoa(index) + ".status") }

// Status is a run's exit status. It has none if it has not ended, never started, or was interrupted.
func (b Batch) Status(index int) (status int, has bool) {
	status, err := api.ReadDocument[int](b.statusFile(index))
	return status, err == nil
}

// Unsuccessful returns the indexes of the runs that have not ended with status 0.
func (b Batch) Unsuccessful() (indexes []int) {
	for index := 1; index <= b.Request.Runs; index++ {
		if status, has := b.Status(index); !has || status != 0 {
			indexes = append(indexes, index)
		}
	}
	return indexes
}
