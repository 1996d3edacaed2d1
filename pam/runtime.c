// Starts Go's runtime. This runs only in the child.
#define _GNU_SOURCE 1
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "module.h"

// The runtime's constructor, which late_start.ld keeps the loader from running.
extern void (*const go_runtime_start)(int argc, char **argv) __attribute__((weak, visibility("hidden")));

// argv, the environment and an empty auxv, so that Go takes no setting from the host.
static char *go_arguments[] = {
	"pam_sessiond", NULL,
	"GOMAXPROCS=1", "GOGC=off", "GODEBUG=containermaxprocs=0,updatemaxprocs=0,asyncpreemptoff=1", NULL,
	NULL, NULL,
};

// systemd sets no limit on init.scope, which is there on every machine. The second path is cgroup v1's.
static void leave_users_cgroup(void)
{
	const char *lists[] = { "/sys/fs/cgroup/init.scope/cgroup.procs", "/sys/fs/cgroup/pids/cgroup.procs" };

	for (size_t i = 0; i < sizeof(lists) / sizeof(*lists); i++) {
		int list = open(lists[i], O_WRONLY | O_CLOEXEC);

		if (list >= 0) {
			dprintf(list, "0");
			close(list);
		}
	}
}

int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument);

// The linker sends Go's calls here. Its threads count against the user's TasksMax, and Go tries again after EAGAIN.
// The child does not leave at once, since a move between cgroups waits 10 ms or more for an RCU grace period.
__attribute__((visibility("hidden"))) int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
								void *(*run)(void *), void *argument)
{
	int error = __real_pthread_create(thread, attributes, run, argument);

	if (error == EAGAIN)
		leave_users_cgroup();
	return error;
}

static struct task task;

struct task task_for_go(void)
{
	return task;
}

void decide_in_go(const struct login *login, int socket)
{
	if (!&go_runtime_start) {
		dprintf(STDERR_FILENO, "pam_sessiond.so was linked without late_start.ld; build it with make");
		return;
	}
	task = (struct task){ login, socket };
	go_runtime_start(1, go_arguments);
	for (;;)
		pause();
}
