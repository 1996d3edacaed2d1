// Keeps files open as a GPU program would, until a signal ends it. It prints its pid once it has them.
//   -b  go into the background       -m  keep only a mapping     -p  open with O_PATH
//   -i  ignore SIGTERM               -r  read from each          -n NAME  take another name
//   -t  end the main thread, and go on in another                -c COUNT  be that many processes
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static void *rest(void *unused)
{
	for (;;)
		pause();
}

int main(int argc, char **argv)
{
	int option, given[128] = { 0 }, count = 1, fd = -1;
	pthread_t thread;
	char byte;

	while ((option = getopt(argc, argv, "bimprtn:c:")) != -1) {
		given[option] = 1;
		if (option == 'n')
			prctl(PR_SET_NAME, optarg);
		if (option == 'c')
			count = atoi(optarg);
	}
	if (given['i'])
		signal(SIGTERM, SIG_IGN);
	for (char **path = argv + optind; *path; path++) {
		if ((fd = open(*path, given['p'] ? O_PATH : O_RDWR)) < 0)
			err(1, "%s", *path);
		if (given['m'] && (mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0) == MAP_FAILED || close(fd)))
			err(1, "mapping %s", *path);
	}
	if (given['b'] && daemon(1, 1))
		err(1, "daemon");
	for (pid_t child; count > 1 && (child = fork()); count--)
		if (child < 0)
			err(1, "fork");
	if (count == 1)
		printf("%d\n", getpid());
	fflush(stdout);
	for (int std = 0, null = open("/dev/null", O_RDWR); given['b'] && std < 3; std++)
		dup2(null, std);
	if (given['r'] && read(fd, &byte, 1) < 0)
		err(1, "read");
	if (given['t'] && !pthread_create(&thread, NULL, rest, NULL))
		pthread_exit(NULL);
	rest(NULL);
}
