// Package etc holds the files that gpu-sessiond installs, and embeds those that "sessiond enable" writes.
package etc

import _ "embed"

// Policy is the commented default policy.
//
//go:embed policy.toml
var Policy string

// PAMLines go last in a service's session stack.
//
//go:embed pam-session
var PAMLines string

// SELinuxModule is the policy that lets the PAM module work in sshd's domain.
//
//go:embed sessiond.cil
var SELinuxModule string
