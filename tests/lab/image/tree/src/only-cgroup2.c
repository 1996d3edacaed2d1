// Preloaded into slurmd in a box. Where the host has cgroup v1 mounted too, the kernel lists those hierarchies
// in every /proc/PID/cgroup, and Slurm refuses to start. This leaves only the last line, which is v2's.
#define _GNU_SOURCE
#include <fcntl.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int open(const char *path, int flags, ...)
{
	char lines[8192] = { 0 };
	va_list more;

	va_start(more, flags);
	int fd = openat(AT_FDCWD, path, flags, va_arg(more, int));
	va_end(more);
	if (fd < 0 || fnmatch("/proc/*/cgroup", path, FNM_PATHNAME) || pread(fd, lines, sizeof(lines) - 1, 0) < 0)
		return fd;

	const char *v2 = strstr(lines, "\n0::");
	if (!v2)
		return fd;
	close(fd);
	fd = memfd_create("cgroup", MFD_CLOEXEC);
	return pwrite(fd, v2 + 1, strlen(v2 + 1), 0) < 0 ? -1 : fd;
}
