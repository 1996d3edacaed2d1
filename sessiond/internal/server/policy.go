package server

import (
	"regexp"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// laterKeys are the lines of a policy that the first release's client refuses.
var laterKeys = regexp.MustCompile(`(?m)^(?:idle_load_release|idle_load_percent|queue|amd) = .*\n`)

// withoutLaterDefaults leaves those out where they say nothing, so that such a client can still show the policy.
func withoutLaterDefaults(text string) string {
	defaults, _ := policy.Default().TOML() // it is plain data
	return laterKeys.ReplaceAllStringFunc(text, func(line string) string {
		if slices.Contains(laterKeys.FindAllString(defaults, -1), line) {
			return ""
		}
		return line
	})
}
