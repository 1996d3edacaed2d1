package daemon

import (
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
)

// writeDocument replaces a file that only root reads.
func writeDocument[T any](path string, value T) error {
	return durable.Replace(path, []byte(api.Encode(value)+"\n"), 0o600)
}
