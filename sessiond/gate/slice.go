package gate

import (
	"context"
	"os"
	"path/filepath"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/dropin"
)

// These are for the slices that containers are put in.

// prefixFloor is not named as other floors are, or it would be taken for that of a confined unit.
func prefixFloor(prefix string) string {
	return filepath.Join(filepath.Dir(floorDropIn(prefix+".slice")), "10-sessiond-containers.conf")
}

// LayPrefixFloor is LayFloor for the slices whose names start with a prefix, which ends in a dash.
func LayPrefixFloor(prefix string) error {
	return dropin.Write(prefixFloor(prefix), floorText(prefix+".slice", floor, false))
}

// PrefixFloorIsCurrent reports whether LayPrefixFloor would change nothing.
func PrefixFloorIsCurrent(prefix string) bool {
	return dropin.IsCurrent(prefixFloor(prefix), floorText(prefix+".slice", floor, false))
}

// RemovePrefixFloor undoes LayPrefixFloor.
func RemovePrefixFloor(prefix string) error { return dropin.Remove(prefixFloor(prefix)) }

// SetSlice applies a rule to a slice until the next boot. The slice need not have started.
func (g *Gate) SetSlice(ctx context.Context, slice string, rule Rule) error {
	return g.setLasting(ctx, slice, rule)
}

// HasRule reports whether SetSlice has given a slice a rule.
func HasRule(slice string) bool {
	_, err := os.Stat(runtimeDropIn(slice))
	return err == nil
}

// SlicesWithRule returns those slices that have one, and whose names without ".slice" match a pattern.
func SlicesWithRule(pattern string) []string { return unitsWithFile(runtimeDropIn(pattern + ".slice")) }

// DropRule lets a slice fall back to its floor when systemd next loads it.
func DropRule(slice string) error { return dropin.Remove(runtimeDropIn(slice)) }
