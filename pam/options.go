package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const (
	defaultTimeout = 5 * time.Second
	minTimeout     = time.Second
)

// options are the words after the module's name on its PAM line.
type options struct {
	timeout    time.Duration
	debug      bool
	askAccount bool
}

// parseOptions keeps the default for a word that is wrong: a typing mistake must not stop logins.
func parseOptions(args []string) (opts options, complaints []string) {
	opts.timeout = defaultTimeout
	for _, arg := range args {
		value, isTimeout := strings.CutPrefix(arg, "timeout=")
		switch {
		case arg == "debug":
			opts.debug = true
		case arg == api.AskAccount:
			opts.askAccount = true
		case isTimeout:
			if _, err := strconv.Atoi(value); err == nil {
				value += "s" // as other PAM modules read a bare number
			}
			timeout, err := time.ParseDuration(value)
			if err != nil || timeout < minTimeout || timeout > api.MaxTimeout {
				complaints = append(complaints, fmt.Sprintf("ignoring %q: give a time from 1s to 60s, such as timeout=5s", arg))
				continue
			}
			opts.timeout = timeout
		default:
			complaints = append(complaints,
				fmt.Sprintf("ignoring %q: the options are timeout=5s, debug and %s", arg, api.AskAccount))
		}
	}
	return opts, complaints
}
