// Opens each path, or each /dev/nvidia*, and prints it with "open" or the name of the error.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	char **paths = argv + 1;
	glob_t found;

	if (argc == 1) {
		glob("/dev/nvidia*", GLOB_NOCHECK, NULL, &found);
		paths = found.gl_pathv;
	}
	for (; *paths; paths++) {
		int fd = open(*paths, O_RDWR | O_NOCTTY | O_NONBLOCK);

		printf("%s %s\n", *paths, fd < 0 ? strerrorname_np(errno) : "open");
		close(fd);
	}
	return 0;
}
