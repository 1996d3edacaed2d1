// Stands in for CUDA's driver API. It sees the stand-in GPUs that it can open, and keeps them open.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static int seen[4], count;

int cuInit(unsigned flags)
{
	static const int minors[] = { 2, 0, 3, 1 };
	char path[16];

	if (open("/dev/nvidiactl", O_RDWR) < 0 || open("/dev/nvidia-uvm", O_RDWR) < 0)
		return 1;
	for (int index = 0; index < 4; index++) {
		sprintf(path, "/dev/nvidia%d", minors[index]);
		if (open(path, O_RDWR) >= 0)
			seen[count++] = index;
	}
	return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
	*device = ordinal;
	return ordinal >= count;
}

int cuDeviceGetUuid(char *uuid, int device)
{
	memcpy(uuid, "\x5a\xb5\x71\x7e\0\0\x40\0\x80\0\0\0\0\0\0", 15);
	uuid[15] = seen[device];
	return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
	return 0;
}
