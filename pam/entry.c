// The module's entry points. They start Go only when a session opens, and leave its host as it was.
#define _GNU_SOURCE 1
#include <pthread.h>
#include <security/pam_ext.h>
#include <security/pam_modules.h>
#include <security/pam_modutil.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <syslog.h>
#include <unistd.h>

#include "_cgo_export.h"

// Go's runtime reserves about 1.6 GB of address space, and aborts if it cannot.
#define ADDRESS_SPACE_NEEDED (2000000UL << 10)

// Under 2 MB, or the kernel would back each of Go's threads with a huge page for as long as the login lasts.
#define THREAD_STACK (1UL << 20)

// The runtime's constructor, which late_start.ld keeps the loader from running.
extern void (*const go_runtime_start)(int argc, char **argv) __attribute__((weak, visibility("hidden")));

// argv, the environment and an empty auxv, so that Go takes no setting from the host.
static char *go_arguments[] = {
	"pam_sessiond", NULL,
	"GOMAXPROCS=1", "GOGC=off", "GODEBUG=containermaxprocs=0,updatemaxprocs=0,asyncpreemptoff=1", NULL,
	NULL, NULL,
};

// The signals whose handlers Go replaces.
static const int go_signals[] = { SIGBUS, SIGFPE, SIGPIPE, SIGSEGV, SIGURG };
#define GO_SIGNALS (sizeof(go_signals) / sizeof(*go_signals))

static pid_t go_pid;

// Only this module's Go runtime calls this. Its small mappings merge, and the kernel would fill them up to huge pages.
__attribute__((visibility("hidden"))) void *mmap(void *at, size_t size, int access, int flags, int fd, off_t offset)
{
	void *mapping = mmap64(at, size, access, flags, fd, offset);

	if (mapping != MAP_FAILED)
		madvise(mapping, size, MADV_NOHUGEPAGE);
	return mapping;
}

// Go's threads inherit a full signal mask, so that the host's handlers stay on the host's thread.
static void start_go(void)
{
	sigset_t all, mask;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	go_runtime_start(1, go_arguments);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	go_pid = getpid();
}

// Returns the size that new threads had before.
static size_t set_thread_stack(size_t size)
{
	pthread_attr_t defaults;
	size_t before = size;

	if (pthread_getattr_default_np(&defaults) == 0) {
		pthread_attr_getstacksize(&defaults, &before);
		pthread_attr_setstacksize(&defaults, size);
		pthread_setattr_default_np(&defaults);
		pthread_attr_destroy(&defaults);
	}
	return before;
}

static int refuse(pam_handle_t *pamh, const char *reason)
{
	pam_syslog(pamh, LOG_ERR, "refused: %s", reason);
	pam_error(pamh, "Access denied by gpu-sessiond: %s.", reason);
	return PAM_SESSION_ERR;
}

int pam_sm_open_session(pam_handle_t *pamh, int flags, int argc, const char **argv)
{
	struct sigaction handlers[GO_SIGNALS];
	struct rlimit files, space;
	const struct passwd *account = NULL;
	const char *user;
	size_t stack;
	int result;

	if (pam_get_user(pamh, &user, NULL) == PAM_SUCCESS)
		account = pam_modutil_getpwnam(pamh, user);
	if (!account)
		return PAM_USER_UNKNOWN;
	if (account->pw_uid == 0)
		return PAM_SUCCESS;
	if (!&go_runtime_start)
		return refuse(pamh, "pam_sessiond.so was linked without late_start.ld; build it with make");
	// Go's threads do not survive a fork, and a call into Go would hang.
	if (go_pid && go_pid != getpid())
		return refuse(pamh, "this service opened a session in the fork of another");
	getrlimit(RLIMIT_AS, &space);
	if (space.rlim_cur < ADDRESS_SPACE_NEEDED)
		return refuse(pamh, "the address space limit is too low; set \"as\" in limits.conf to 2000000 or more");

	getrlimit(RLIMIT_NOFILE, &files); // Go raises it
	for (size_t i = 0; i < GO_SIGNALS; i++)
		sigaction(go_signals[i], NULL, &handlers[i]);
	stack = set_thread_stack(THREAD_STACK);
	if (!go_pid)
		start_go();

	result = openSession(pamh, flags, argc, (char **)argv, account->pw_uid, account->pw_name);

	for (size_t i = 0; i < GO_SIGNALS; i++)
		sigaction(go_signals[i], &handlers[i], NULL);
	setrlimit(RLIMIT_NOFILE, &files);
	set_thread_stack(stack);
	return result;
}

// A scope ends with its processes, so there is nothing to undo.
int pam_sm_close_session(pam_handle_t *pamh, int flags, int argc, const char **argv)
{
	return PAM_SUCCESS;
}
