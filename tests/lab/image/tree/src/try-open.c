// Opens each path, or each /dev/nvidia*, and prints it with "open" or the name of the error.
// A box's stand-ins have no driver. ENXIO from one of them shows that the filter let the call through.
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
	int driverless = access("/dev/driverless", F_OK) == 0;
	glob_t found;

	if (argc == 1) {
		glob("/dev/nvidia*", GLOB_NOCHECK, NULL, &found);
		paths = found.gl_pathv;
	}
	for (; *paths; paths++) {
		int fd = open(*paths, O_RDWR | O_NOCTTY | O_NONBLOCK);
		int allowed = fd >= 0 || (driverless && errno == ENXIO);

		printf("%s %s\n", *paths, allowed ? "open" : strerrorname_np(errno));
		close(fd);
	}
	return 0;
}
