package api

import "testing"

func TestEachOfGDMsGreetersIsADisplayManager(t *testing.T) {
	for name, want := range map[string]bool{
		"sddm": true, "gdm-greeter": true, "gdm-greeter-2": true, "gdm-greeter-128": true,
		"gdm-greeter-": false, "gdm-greeter-2x2": false, "gdm-2": false, "": false,
	} {
		if got := IsDisplayManager(name); got != want {
			t.Errorf("%q: got %t", name, got)
		}
	}
}
