package api

import (
	"slices"
	"strings"
)

// IsDisplayManager reports whether an account draws a login screen. Beside DisplayManagers, GDM 49 and later
// makes up an account for each further screen: gdm-greeter-2, gdm-greeter-3 and so on.
func IsDisplayManager(name string) bool {
	number, numbered := strings.CutPrefix(name, "gdm-greeter-")
	return slices.Contains(DisplayManagers, name) ||
		numbered && number != "" && strings.Trim(number, "0123456789") == ""
}
