package front

import (
	"os"
	"path/filepath"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
)

// DropIn keeps clients from passing the front while docker.socket starts.
const DropIn = "/etc/systemd/system/docker.socket.d/sessiond-docker.conf"

// Each start of docker.socket puts Docker's own socket at the public path. So that start does not end until
// SocketUnit has inserted the front again, although SocketUnit is ordered after it. systemd then closes the
// connections that came in between, which dockerd would otherwise accept. If the front fails, Docker still works.
const dropInText = `# Kept by gpu-sessiond, and removed by "sessiond enable --docker=false". Do not edit.
[Socket]
ExecStartPost=-systemctl start --job-mode=ignore-dependencies ` + SocketUnit + `
FlushPending=yes
`

// WriteDropIn takes effect at systemd's next reload.
func WriteDropIn() error { return durable.Replace(DropIn, []byte(dropInText), 0o644) }

// DropInIsCurrent reports whether WriteDropIn would change nothing.
func DropInIsCurrent() bool {
	written, _ := os.ReadFile(DropIn) // a missing file differs too
	return string(written) == dropInText
}

// RemoveDropIn undoes WriteDropIn.
func RemoveDropIn() error {
	err := os.RemoveAll(DropIn)
	_ = os.Remove(filepath.Dir(DropIn)) // stays if it holds other drop-ins
	return err
}
