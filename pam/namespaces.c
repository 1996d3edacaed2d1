// Moves the host into a job's namespaces.
#define _GNU_SOURCE 1
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "module.h"

// All are opened before any is joined, since the job may have another /proc.
void open_namespace(struct namespaces *namespaces, const char *path)
{
	int file = namespaces->count < MAX_NAMESPACES ? open(path, O_RDONLY | O_CLOEXEC) : (errno = E2BIG, -1);

	if (file >= 0)
		namespaces->files[namespaces->count++] = file;
	else
		namespaces->error = errno;
}

void join_namespaces(struct namespaces *namespaces)
{
	// A thread that shares its root directory with others cannot change its mount namespace.
	if (namespaces->count > 0 && !namespaces->error && unshare(CLONE_FS) != 0)
		namespaces->error = errno;
	for (int i = 0; i < namespaces->count && !namespaces->error; i++)
		if (setns(namespaces->files[i], 0) != 0)
			namespaces->error = errno;
}

void close_namespaces(const struct namespaces *namespaces)
{
	for (int i = 0; i < namespaces->count; i++)
		close(namespaces->files[i]);
}
