package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// addNeedsFlags adds --model and --memory to a command that has --gpu-ids and --exclusive.
func addNeedsFlags(cmd *cobra.Command, needs *api.Needs) {
	cmd.Flags().Var((*modelName)(&needs.Model), "model",
		"only GPUs of this model or MIG profile, such as a100 or 1g.10gb")
	cmd.Flags().Var((*memorySize)(&needs.Memory), "memory",
		"only GPUs with at least this much memory each, such as 40G")
	for flag, suggest := range map[string]func(api.Model) string{"model": suggestModel, "memory": suggestMemory} {
		cmd.MarkFlagsMutuallyExclusive(flag, "gpu-ids", "exclusive")
		_ = cmd.RegisterFlagCompletionFunc(flag, completeFromModels(suggest)) // fails only for an unknown flag
	}
}

// modelName is the value of --model.
type modelName api.Text

func (m *modelName) String() string { return string(*m) }
func (m *modelName) Type() string   { return "MODEL" }

func (m *modelName) Set(text string) error {
	if *m = modelName(strings.TrimSpace(text)); *m == "" { // an empty shell variable must not mean "any"
		return errors.New(`give a model, such as a100; "sessiond status" lists this machine's models`)
	}
	return nil
}

// memorySize is the value of --memory.
type memorySize api.MiB

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d*|,\d\d?)?|\.\d+) *(?:([mgt])i?b?)?$`)

func (m *memorySize) String() string { return strings.TrimPrefix(api.MiB(*m).String(), "0G") }
func (m *memorySize) Type() string   { return "SIZE" }

// Set takes GB for GiB, as the makers of GPUs do.
func (m *memorySize) Set(text string) error {
	const largest = 1024 * 1024 * api.GiB
	parts := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return errors.New("give an amount of memory, such as 40G or 40960M")
	} else if parts[2] == "" {
		return fmt.Errorf("the unit is missing; write %.20sG for gigabytes, or %.20[1]sM for megabytes", parts[1])
	}
	number, _ := strconv.ParseFloat(strings.Replace(parts[1], ",", ".", 1), 64) // too large gives infinity
	mib := math.Ceil(number * map[string]float64{"m": 1, "g": 1 << 10, "t": 1 << 20}[parts[2]])
	if mib < 1 || mib > float64(largest) {
		return errors.New("give an amount from 1M to 1024T, such as 40G")
	}
	*m = memorySize(mib)
	return nil
}

func completeFromModels(suggest func(api.Model) string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second) // the user's shell waits
		defer cancel()
		calendar, _ := ask(ctx, (*api.Client).ListBookings) // without a daemon there is nothing to suggest
		var words []cobra.Completion
		for _, model := range calendar.Models {
			if word := suggest(model); word != "" && !slices.Contains(words, word) {
				words = append(words, word)
			}
		}
		return words, cobra.ShellCompDirectiveNoFileComp
	}
}

var (
	brandWords = regexp.MustCompile(`^(?:[a-z]+ )*?(rtx|\S*\d)`)
	notInWord  = regexp.MustCompile(`[^a-z0-9.+]+`)
)

// suggestModel gives a word that needs no quotes, and starts where people start: "a100-sxm4-80gb" or "rtx-4090".
func suggestModel(m api.Model) string {
	name := strings.ToLower(m.Profile)
	if name == "" {
		name = brandWords.ReplaceAllString(strings.ToLower(m.Name), "$1")
	}
	return strings.Trim(notInWord.ReplaceAllString(name, "-"), "-")
}

func suggestMemory(m api.Model) string { return (*memorySize)(&m.Memory).String() }
