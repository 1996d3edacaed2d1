// Package models says which GPUs a user means by --model and --memory, and which can be given together.
package models

import (
	"slices"
	"strings"
	"unicode"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// Of returns a GPU's model.
func Of(gpu api.GPU) api.Model {
	return api.Model{
		Vendor: gpu.Vendor, Name: gpu.Model, Profile: gpu.Part.Profile, MIG: gpu.IsPart() && gpu.Vendor == api.NVIDIA,
		Memory: soldMemory(api.MiB(gpu.MemoryMiB), gpu.Part.Profile),
	}
}

// Matching returns those of a machine's models that meet the needs. Unknown memory is never enough.
func Matching(all []api.Model, needs api.Needs) (matching []api.Model) {
	if needs.Model == "" {
		matching = slices.Clone(all)
	}
	for name := range strings.SplitSeq(string(needs.Model), ",") {
		matching = append(matching, named(all, squash(name))...)
	}
	return slices.DeleteFunc(matching, func(m api.Model) bool { return m.Memory < needs.Memory })
}

// named returns the models that a squashed name means.
func named(all []api.Model, name string) []api.Model {
	matching := slices.DeleteFunc(slices.Clone(all), func(m api.Model) bool {
		// Whoever asks for an A100 does not want a seventh of one, so an instance must be named by its own words.
		return name == "" || !spells(words(m), name) || m.Profile != "" && spells(cardWords(m), name)
	})
	// Else there would be no way to ask for an RTX 3080 on a machine that has an RTX 3080 Ti too.
	return slices.DeleteFunc(slices.Clone(matching), func(long api.Model) bool {
		return slices.ContainsFunc(matching, func(short api.Model) bool {
			l, s := words(long), words(short)
			return short.Name != "" && len(s) < len(l) && slices.Equal(l[:len(s)], s) && !spells(s[:len(s)-1], name)
		})
	})
}

// spells reports whether some of the words, whole and in order, make up name. So "a10" is not in "A100", and
// "rtx4090" is in "GeForce RTX 4090".
func spells(words []string, name string) bool {
	for i, word := range words {
		if rest, found := strings.CutPrefix(name, word); found && spells(words[i+1:], rest) {
			return true
		}
	}
	return name == ""
}

func cardWords(m api.Model) []string {
	name := split(m.Name)
	if vendor := string(m.Vendor); vendor != "" && !slices.Contains(name, vendor) {
		return slices.Insert(name, 0, vendor)
	}
	return name
}

// words keeps a profile such as 3g.40gb in one piece, so that "a100 40gb" is not a part of an A100 80GB.
func words(m api.Model) []string {
	all := cardWords(m)
	if m.MIG {
		all = append(all, "mig")
	}
	return append(all, split(strings.ReplaceAll(m.Profile, ".", ""))...)
}

func split(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
}

func squash(text string) string { return strings.Join(split(text), "") }
