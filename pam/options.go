package main

// #include "module.h"
import "C"

import "time"

// options are the words after the module's name on its PAM line.
type options struct {
	timeout    time.Duration
	debug      bool
	askAccount bool
}

func optionsOf(o C.struct_options) options {
	return options{time.Duration(o.timeout_ms) * time.Millisecond, bool(o.debug), bool(o.ask_account)}
}

// parseOption is how tests, which cannot use cgo, reach options.c.
func parseOption(word string) (_ options, valid bool) {
	parsed := C.struct_options{timeout_ms: C.DEFAULT_TIMEOUT_MS}
	inC(word, func(word *C.char) { valid = C.parse_option(&parsed, word) == nil })
	return optionsOf(parsed), valid
}
