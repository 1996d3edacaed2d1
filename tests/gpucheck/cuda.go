package main

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>

enum { NO_LIBRARY = -1, NO_CONTEXT = -2, MOST = 64 };

// list calls CUDA's driver API, which needs no toolkit. A failed cuInit is how CUDA sees no GPU.
static int list(unsigned char uuids[MOST][16], int hold)
{
	void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context;
	int count = 0, device;

	if (!cuda)
		return NO_LIBRARY;
	int (*init)(unsigned) = dlsym(cuda, "cuInit");
	int (*get)(int *, int) = dlsym(cuda, "cuDeviceGet");
	// For a MIG instance, the first version gives its card's.
	int (*uuid)(void *, int) = dlsym(cuda, "cuDeviceGetUuid_v2") ?: dlsym(cuda, "cuDeviceGetUuid");
	int (*retain)(void **, int) = dlsym(cuda, "cuDevicePrimaryCtxRetain");
	if (init(0) == 0)
		while (count < MOST && get(&device, count) == 0 && uuid(uuids[count], device) == 0)
			count++;
	if (hold && (count == 0 || get(&device, 0) != 0 || retain(&context, device) != 0))
		return NO_CONTEXT;
	return count;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"
)

// cudaDevices returns the UUIDs of the GPUs that CUDA sees. With hold, it also makes a context on the first.
func cudaDevices(hold bool) (uuids []string, _ error) {
	if err := os.Unsetenv("CUDA_VISIBLE_DEVICES"); err != nil {
		return nil, err
	}
	var raw [C.MOST][16]C.uchar
	count := C.list(&raw[0], map[bool]C.int{true: 1}[hold])
	switch count {
	case C.NO_LIBRARY:
		return nil, errors.New("libcuda.so.1 is not installed")
	case C.NO_CONTEXT:
		return nil, errors.New("CUDA made no context")
	}
	for u := range slices.Chunk(unsafe.Slice((*byte)(unsafe.Pointer(&raw)), count*16), 16) {
		uuids = append(uuids, fmt.Sprintf("GPU-%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:]))
	}
	return uuids, nil
}
