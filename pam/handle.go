// Command pam is pam_sessiond.so, a PAM session module. The Makefile builds it.
package main

/*
#cgo LDFLAGS: -lpam -Wl,--wrap=pthread_create
#include <stdlib.h>

#include "module.h"

static inline const char *item(pam_handle_t *pamh, int type)
{
	const void *text = NULL;

	pam_get_item(pamh, type, &text);
	return text;
}

// cgo cannot call variadic functions.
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

// The work starts from here, and not by a call from C, which would cost a read of /proc/self/maps and a change of
// threads at every wait.
func init() {
	if task := C.task_for_go(); task.login != nil { // a test has none
		go openSession(task.login, task.socket)
	}
}

// openSession runs in the child, whose PAM handle is a copy: it can be read, but only the host's counts.
// The host ends the child once it has the verdict.
func openSession(session *C.struct_login, socket C.int) {
	pam, host, opts := handle{session.pamh}, host{int(socket)}, optionsOf(session.options)
	started := time.Now().Add(-time.Duration(C.now_ms()-session.started_ms) * time.Millisecond)
	login := api.Login{
		UID: api.UID(session.uid), User: C.GoString(session.user), PID: int(session.pid),
		Service: pam.item(C.PAM_SERVICE), Connection: pam.getenv("SSH_CONNECTION"),
	}
	decision := decide(host, login, started, opts.timeout, func(ctx context.Context) bool {
		return opts.askAccount && pam.admitsWithoutJob(ctx)
	})
	if opts.debug {
		pam.log(C.LOG_DEBUG, fmt.Sprintf("decided in %s: %s", time.Since(started), api.Encode(decision)))
	}

	switch placement := decision.Placement; {
	case placement.Audit:
		host.send(C.ADMIT, "")
	case placement.Outcome == api.Refused:
		host.send(C.SHOW_ERROR, decision.Message("login")...)
		host.send(C.REFUSE, "")
	default:
		host.send(C.SET_VARIABLE, placement.Env...)
		if session.flags&C.PAM_SILENT == 0 {
			host.send(C.SHOW_INFO, decision.Message("login")...)
		}
		host.send(C.JOIN, placement.Namespaces...)
		host.send(C.ADMIT, "")
	}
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

func (h handle) log(priority C.int, text string) {
	inC(text, func(text *C.char) { C.note(h.pamh, priority, text) })
}

func (h handle) warn(text string) { h.log(C.LOG_WARNING, text) }

func inC(text string, use func(*C.char)) {
	copied := C.CString(text)
	defer C.free(unsafe.Pointer(copied))
	use(copied)
}
