// "sessiond tether" passes signals on to the login whose pidfd it inherits, until that ends. There is one
// for each adopted login, so it runs before Go's runtime would start, which takes megabytes.
#define _GNU_SOURCE 1
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOGIN_FD 3

// glibc passes a constructor the program's arguments.
__attribute__((constructor)) static void tether(int argc, char **argv)
{
	struct pollfd events[] = { { .fd = LOGIN_FD, .events = POLLIN }, { .events = POLLIN } };
	struct signalfd_siginfo received;
	sigset_t passed;

	if (argc != 2 || strcmp(argv[1], "tether") != 0 || syscall(SYS_pidfd_send_signal, LOGIN_FD, 0, NULL, 0) != 0)
		return;
	sigemptyset(&passed);
	sigaddset(&passed, SIGTERM);
	sigaddset(&passed, SIGHUP);
	sigaddset(&passed, SIGINT);
	sigprocmask(SIG_BLOCK, &passed, NULL);
	events[1].fd = signalfd(-1, &passed, 0);
	while (poll(events, 2, -1) < 0 || !events[0].revents)
		if (events[1].revents && read(events[1].fd, &received, sizeof(received)) > 0)
			syscall(SYS_pidfd_send_signal, LOGIN_FD, received.ssi_signo, NULL, 0);
	_exit(0);
}
