// Asks the kernel which devices the host may open. The child cannot: it is not moved along into a job or a scope.
#define _GNU_SOURCE 1
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "module.h"

// As api.Filtered.
static bool refused(DIR *nodes, const char *name, int access)
{
	return faccessat(dirfd(nodes), name, access, 0) != 0 && errno == EPERM;
}

// The reply ends with an empty line, unless something failed.
void send_probe(int socket, const char *dir)
{
	DIR *nodes = opendir(dir);
	char *reply = NULL;
	size_t length = 0;
	FILE *lines = open_memstream(&reply, &length);
	const struct dirent *node;

	while (nodes && lines && (errno = 0, node = readdir(nodes)))
		if (node->d_name[0] != '.')
			fprintf(lines, "%d%s\n", refused(nodes, node->d_name, R_OK) && refused(nodes, node->d_name, W_OK),
				node->d_name);
	if (lines) {
		fprintf(lines, errno || !nodes ? "%m" : "\n");
		fclose(lines);
	}
	send(socket, reply, length, MSG_NOSIGNAL | MSG_DONTWAIT);
	free(reply);
	if (nodes)
		closedir(nodes);
}
