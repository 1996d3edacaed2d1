package front

import "github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/dropin"

// DropIn keeps clients from passing the front while docker.socket starts.
const DropIn = "/etc/systemd/system/docker.socket.d/sessiond-docker.conf"

// Each start of docker.socket puts Docker's own socket at the public path. ExecStartPost inserts the front again
// before that start ends, and must ignore that SocketUnit is ordered after it. FlushPending then closes the
// connections that came in between, which dockerd would otherwise accept. If the front fails, Docker still works.
const dropInText = `# Kept by gpu-sessiond, and removed by "sessiond enable --docker=false". Do not edit.
[Socket]
ExecStartPost=-systemctl start --job-mode=ignore-dependencies ` + SocketUnit + `
FlushPending=yes
`

// WriteDropIn takes effect at systemd's next reload.
func WriteDropIn() error { return dropin.Write(DropIn, []byte(dropInText)) }

// DropInIsCurrent reports whether WriteDropIn would change nothing.
func DropInIsCurrent() bool { return dropin.IsCurrent(DropIn, []byte(dropInText)) }
