// Command pam is pam_sessiond.so, a PAM session module. The Makefile builds it.
package main

/*
#cgo LDFLAGS: -lpam
#include <security/pam_ext.h>
#include <security/pam_modules.h>
#include <stdlib.h>
#include <sys/types.h>
#include <syslog.h>

static inline const char *item(pam_handle_t *pamh, int type)
{
	const void *text = NULL;

	pam_get_item(pamh, type, &text);
	return text;
}

// cgo cannot call variadic functions.
static inline void tell(pam_handle_t *pamh, int style, const char *text) { pam_prompt(pamh, style, NULL, "%s", text); }
static inline void note(pam_handle_t *pamh, int priority, const char *text) { pam_syslog(pamh, priority, "%s", text); }
*/
import "C"

import (
	"context"
	"fmt"
	"time"
	"unsafe"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func main() {}

// openSession runs on the host's own thread, and only it may use the PAM handle.
//
//export openSession
func openSession(pamh *C.pam_handle_t, flags, argc C.int, argv **C.char, uid C.uid_t, user *C.char) C.int {
	started := time.Now()
	pam := handle{pamh}
	var args []string
	for _, arg := range unsafe.Slice(argv, argc) {
		args = append(args, C.GoString(arg))
	}
	opts, complaints := parseOptions(args)
	for _, complaint := range complaints {
		pam.log(C.LOG_ERR, complaint)
	}

	login := api.Login{
		UID: api.UID(uid), User: C.GoString(user), Service: pam.item(C.PAM_SERVICE), Connection: pam.getenv("SSH_CONNECTION"),
	}
	decision := decide(login, opts.timeout, func(ctx context.Context) bool {
		return opts.askAccount && pam.admitsWithoutJob(ctx)
	})
	if opts.debug {
		pam.log(C.LOG_DEBUG, fmt.Sprintf("decided in %s: %s", time.Since(started), api.Encode(decision)))
	}

	if decision.Placement.Audit {
		return C.PAM_SUCCESS
	}
	if decision.Placement.Outcome == api.Refused {
		pam.tell(C.PAM_ERROR_MSG, decision.Message("login")...)
		return C.PAM_SESSION_ERR
	}
	for _, variable := range decision.Placement.Env {
		pam.putenv(variable)
	}
	if flags&C.PAM_SILENT == 0 {
		pam.tell(C.PAM_TEXT_INFO, decision.Message("login")...)
	}
	if err := join(decision.Placement.Namespaces); err != nil {
		text := fmt.Sprintf("This login could not join the job's namespaces (%v), so it does not see the job's /tmp.", err)
		pam.warn(text)
		pam.tell(C.PAM_TEXT_INFO, text)
	}
	return C.PAM_SUCCESS
}

// handle is libpam, in Go's types.
type handle struct {
	pamh *C.pam_handle_t
}

func (h handle) item(kind C.int) string { return C.GoString(C.item(h.pamh, kind)) }

func (h handle) getenv(name string) (value string) {
	inC(name, func(name *C.char) { value = C.GoString(C.pam_getenv(h.pamh, name)) })
	return value
}

func (h handle) putenv(variable string) {
	inC(variable, func(variable *C.char) { C.pam_putenv(h.pamh, variable) })
}

func (h handle) tell(style C.int, lines ...string) {
	for _, line := range lines {
		inC(line, func(line *C.char) { C.tell(h.pamh, style, line) })
	}
}

func (h handle) log(priority C.int, text string) {
	inC(text, func(text *C.char) { C.note(h.pamh, priority, text) })
}

func (h handle) warn(text string) { h.log(C.LOG_WARNING, text) }

func inC(text string, use func(*C.char)) {
	copied := C.CString(text)
	defer C.free(unsafe.Pointer(copied))
	use(copied)
}
