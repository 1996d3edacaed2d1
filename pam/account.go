package main

/*
#include <security/pam_appl.h>
#include <stdlib.h>

// The user has seen the stack's messages once, and nobody is there to answer a question.
static inline int ignore_messages(int count, const struct pam_message **messages,
				  struct pam_response **answers, void *data)
{
	*answers = calloc(count, sizeof(**answers));
	return *answers ? PAM_SUCCESS : PAM_BUF_ERR;
}

static inline int run_account(const char *service, const char *user, const char *ruser,
			      const char *rhost, const char *tty)
{
	const struct pam_conv conversation = { ignore_messages, NULL };
	pam_handle_t *pamh;
	int result = pam_start(service, user, &conversation, &pamh);

	if (result != PAM_SUCCESS)
		return result;
	if ((result = pam_set_item(pamh, PAM_RUSER, ruser)) == PAM_SUCCESS &&
	    (result = pam_set_item(pamh, PAM_RHOST, rhost)) == PAM_SUCCESS &&
	    (result = pam_set_item(pamh, PAM_TTY, tty)) == PAM_SUCCESS)
		result = pam_acct_mgmt(pamh, PAM_SILENT);
	pam_end(pamh, result);
	return result;
}
*/
import "C"

import (
	"context"
	"os"
	"runtime"
	"unsafe"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// admitsWithoutJob reports whether the service's account stack lets this login in when its job check fails.
// The stack gets none of the login's PAM environment: by now the user may have set that, and pam_exec runs as root.
func (h handle) admitsWithoutJob(ctx context.Context) bool {
	items := []string{h.item(C.PAM_SERVICE), h.item(C.PAM_USER), api.NoJobCaller, h.item(C.PAM_RHOST),
		h.item(C.PAM_TTY)}
	result := make(chan C.int, 1)
	go func() {
		// pam_selinux has chosen the user's context for the next exec, in which pam_unix's helper could not run.
		// That choice is each thread's own, and this thread ends with the goroutine.
		runtime.LockOSThread()
		_ = os.WriteFile("/proc/thread-self/attr/exec", []byte("\n"), 0) // fails where there is no SELinux
		var args []*C.char
		for _, item := range items {
			arg := C.CString(item)
			defer C.free(unsafe.Pointer(arg))
			args = append(args, arg)
		}
		result <- C.run_account(args[0], args[1], args[2], args[3], args[4])
	}()
	select {
	case code := <-result:
		return code == C.PAM_SUCCESS || code == C.PAM_NEW_AUTHTOK_REQD // sshd has the user change an expired password
	case <-ctx.Done():
		h.warn("the account stack did not say in time whether this login needs a job; raise timeout=")
		return false
	}
}
