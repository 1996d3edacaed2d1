// Starts a child of the host, listens to it, and ends it.
#define _GNU_SOURCE 1
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "module.h"

// How long a child gets to die. One that is stuck in the kernel is left behind, so that the login is not.
#define DEATH_MS 100

int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

// pam_limits has set the user's limits by now. Raising a hard one needs CAP_SYS_RESOURCE.
static void lift_limit(int resource, rlim_t wanted)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= wanted)
		return;
	limit.rlim_cur = limit.rlim_max;
	if (limit.rlim_max >= wanted || setrlimit(resource, &(struct rlimit){ wanted, wanted }) != 0)
		setrlimit(resource, &limit);
}

static void prepare(const struct login *login, int output)
{
	const int unlimited[] = { RLIMIT_AS, RLIMIT_DATA, RLIMIT_NPROC, RLIMIT_CPU, RLIMIT_FSIZE };
	sigset_t none;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != login->pid)
		_exit(1);
	prctl(PR_SET_NAME, "pam_sessiond");
	prctl(PR_SET_DUMPABLE, 0); // its memory is a copy of the host's, with any keys and passwords
	for (size_t i = 0; i < sizeof(unlimited) / sizeof(*unlimited); i++)
		lift_limit(unlimited[i], RLIM_INFINITY);
	lift_limit(RLIMIT_STACK, 8 << 20);
	lift_limit(RLIMIT_NOFILE, 1024);
	// The host's own may be the user's terminal.
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	for (int number = 1; number < NSIG; number++)
		signal(number, number == SIGPIPE ? SIG_IGN : SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

int start_child(struct child *child, const struct login *login, void (*work)(const struct login *, int socket))
{
	int output[2] = { -1, -1 }, sockets[2] = { -1, -1 }, error = 0;
	sigset_t all, mask;
	pid_t pid = -1;

	sigfillset(&all); // until the child has dropped the host's handlers
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	// The pipe comes first, to take the numbers of standard streams that the host has closed.
	if (pipe2(output, O_CLOEXEC | O_NONBLOCK) != 0 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0 || (pid = fork()) < 0)
		error = errno;
	if (pid == 0) {
		close(sockets[0]);
		prepare(login, output[1]);
		work(login, sockets[1]);
		_exit(0);
	}
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	close(output[1]);
	close(sockets[1]);
	*child = (struct child){ pid, sockets[0], output[0] };
	if (error) {
		close(child->socket);
		close(child->output);
	}
	return error;
}

ssize_t read_child(const struct child *child, char *packet, size_t size, int64_t deadline_ms)
{
	struct pollfd event = { .fd = child->socket, .events = POLLIN };
	ssize_t length;
	int64_t left;
	int ready;

	do {
		left = deadline_ms - now_ms();
		ready = poll(&event, 1, left > 0 ? left : 0);
	} while (ready < 0 && errno == EINTR);
	if (ready <= 0)
		return -1;
	length = recv(child->socket, packet, size, MSG_DONTWAIT);
	return length < 0 ? 0 : length;
}

void end_child(const struct child *child, const struct login *login)
{
	int64_t deadline_ms = now_ms() + DEATH_MS;
	char text[1024];
	ssize_t length;

	// A host that collects every child may have been first, and then the number is no longer ours to signal.
	if (waitpid(child->pid, NULL, WNOHANG) == 0) {
		kill(child->pid, SIGKILL);
		while ((length = read_child(child, text, sizeof(text), deadline_ms)) > 0)
			;
		while (waitpid(child->pid, NULL, length == 0 ? 0 : WNOHANG) < 0 && errno == EINTR)
			;
	}
	if ((length = read(child->output, text, sizeof(text))) > 0)
		pam_syslog(login->pamh, LOG_ERR, "the process that checks a login printed: %.*s", (int)length, text);
	close(child->socket);
	close(child->output);
}
