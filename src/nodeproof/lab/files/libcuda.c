/* A stand-in for the CUDA driver: the calls that nodeproof makes, on host memory.
 * Settings: STAND_IN_GPUS (how many), STAND_IN_INIT_RESULT (what cuInit returns). */
#include <errno.h>
#include <unistd.h>

#include "stand_in.h"

enum { OK = 0, INVALID_VALUE = 1, NO_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
       INVALID_CONTEXT = 201, NOT_READY = 600 };
typedef unsigned long long device_pointer;

static int gpus = -1, primary_context;
static __thread void *current_context;

int cuInit(unsigned flags) {
    int result = atoi(setting("STAND_IN_INIT_RESULT", "0"));
    if (flags || result) return flags ? INVALID_VALUE : result;
    gpus = atoi(setting("STAND_IN_GPUS", "1"));
    for (int index = 0, all = gpus; index < all; index++) { /* a GPU whose device file is closed to us is not there */
        char path[32];
        snprintf(path, sizeof path, "/dev/nvidia%d", index);
        if (access(path, R_OK | W_OK) && errno == EACCES) gpus--;
    }
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible) {
        int listed = *visible != 0;
        for (; *visible; visible++) listed += *visible == ',';
        if (listed < gpus) gpus = listed;
    }
    return gpus ? OK : NO_DEVICE;
}

int cuDriverGetVersion(int *version) { *version = 12040; return OK; }
int cuDeviceGetCount(int *count) { *count = gpus; return gpus < 0 ? NOT_INITIALIZED : OK; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return ordinal < gpus ? OK : INVALID_DEVICE; }

int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, size, "Stand-in GPU (no hardware)");
    return device < gpus ? OK : INVALID_DEVICE;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &primary_context;
    return device < gpus ? OK : INVALID_DEVICE;
}

int cuCtxSetCurrent(void *context) {
    current_context = context;
    return context == &primary_context ? OK : INVALID_CONTEXT;
}

int cuMemAlloc_v2(device_pointer *pointer, size_t bytes) {
    if (!current_context) return INVALID_CONTEXT;
    void *memory = malloc(bytes);
    *pointer = (device_pointer)memory + DEVICE_SHIFT;
    return memory ? OK : NO_MEMORY;
}

int cuMemFree_v2(device_pointer pointer) { free(HOST_POINTER(pointer)); return OK; }

int cuMemsetD32_v2(device_pointer pointer, unsigned value, size_t count) {
    for (size_t i = 0; i < count; i++) ((unsigned *)HOST_POINTER(pointer))[i] = value;
    return OK;
}

int cuMemcpyHtoD_v2(device_pointer to, const void *from, size_t bytes) { memcpy(HOST_POINTER(to), from, bytes); return OK; }
int cuMemcpyDtoH_v2(void *to, device_pointer from, size_t bytes) { memcpy(to, HOST_POINTER(from), bytes); return OK; }
int cuCtxSynchronize(void) { return current_context ? OK : INVALID_CONTEXT; }

int cuStreamCreate(struct stream **stream, unsigned flags) {
    (void)flags;
    *stream = calloc(1, sizeof **stream);
    return current_context ? OK : INVALID_CONTEXT;
}

int cuStreamQuery(struct stream *stream) { return stream->stuck ? NOT_READY : OK; }
