package hosts

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const (
	maxReply = 2 << 20 // bytes, which is about 7,000 processes that have a GPU open
	// A value of two bytes can decode to a struct of hundreds, so the size alone does not bound the memory.
	maxValues = 100_000
	maxGPUs   = 1024
)

var (
	errNoStatus = errors.New("the reply is not the output of sessiond status")
	errTooLarge = fmt.Errorf("the reply is too large (the limits are %d MiB, %d values and %d GPUs)",
		maxReply>>20, maxValues, maxGPUs)

	statusStart = regexp.MustCompile(`\{\s*"version"\s*:`)
)

// parseStatus ignores what the user's start-up files print around the status, and fields that it does not know.
func parseStatus(reply []byte) (status api.Status, _ error) {
	start := statusStart.FindIndex(reply)
	if start == nil {
		return status, errNoStatus
	}
	if bytes.Count(reply, []byte(",")) > maxValues {
		return status, errTooLarge
	}
	err := json.NewDecoder(bytes.NewReader(reply[start[0]:])).Decode(&status)
	switch {
	case status.Version > api.ReportVersion:
		return api.Status{}, errors.New("its sessiond is too new for this one to read; upgrade sessiond here")
	case err != nil || status.Mode == "":
		return api.Status{}, errNoStatus
	case len(status.GPUs) > maxGPUs:
		return api.Status{}, errTooLarge
	}
	return status, nil
}
