// Stands in for CUDA's driver API. It sees the stand-in GPUs that it can open, and keeps them open.
// If it can open a MIG instance, it sees only the first of those.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const int minors[] = { 2, 0, 3, 1 };
static int seen[4], count, instance;

static int opens(const char *format, int minor, int flags)
{
	char path[48];

	sprintf(path, format, minor);
	return open(path, flags) >= 0;
}

// Returns the first GI of a card that opens. It is 0 if the card has none, and -1 if none opens.
static int open_instance(int minor)
{
	const char *cap = "/dev/nvidia-caps/nvidia-cap%d";
	char path[64];
	int found = 0;

	for (int gi = 1; gi < 15 && found <= 0; gi++) {
		int first = 3 + (minor * 15 + gi) * 9;

		sprintf(path, "/proc/driver/nvidia/capabilities/gpu%d/mig/gi%d", minor, gi);
		if (access(path, F_OK) == 0)
			found = opens(cap, first, O_RDONLY) && opens(cap, first + 1, O_RDONLY) ? gi : -1;
	}
	return found;
}

int cuInit(unsigned flags)
{
	if (open("/dev/nvidiactl", O_RDWR) < 0 || open("/dev/nvidia-uvm", O_RDWR) < 0)
		return 1;
	for (int index = 0; index < 4 && !instance; index++) {
		int gi = opens("/dev/nvidia%d", minors[index], O_RDWR) ? open_instance(minors[index]) : -1;

		if (gi > 0)
			count = 0, instance = gi;
		if (gi >= 0)
			seen[count++] = index;
	}
	return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
	*device = ordinal;
	return ordinal >= count;
}

int cuDeviceGetUuid_v2(char *uuid, int device)
{
	memcpy(uuid, "\x5a\xb5\x71\x7e\0\0\x40\0\x80\0\0\0\0\0\0", 15);
	uuid[15] = seen[device];
	if (instance)
		uuid[6] = 0x50, uuid[14] = seen[device], uuid[15] = instance;
	return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
	return 0;
}
