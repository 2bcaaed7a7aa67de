#include "common.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local HipStatus last_status;
static _Thread_local char last_text[512];
static _Thread_local int current_device, capture_mode;

HipStatus standin_fail(HipStatus status, const char *text) {
    snprintf(last_text, sizeof last_text, "%s", text);
    return last_status = status;
}

bool standin_must_fail(const char *function) {
    const char *chosen = getenv("STANDIN_FAIL");
    return chosen && strcmp(chosen, function) == 0;
}

int standin_setting(const char *name, int otherwise) {
    const char *value = getenv(name);
    return value ? (int)strtol(value, NULL, 10) : otherwise;
}

bool standin_arguments(void **params, void **extra, const void **args, size_t *bytes) {
    if (params || !extra || (uintptr_t)extra[0] != HIP_ARGS_POINTER || (uintptr_t)extra[2] != HIP_ARGS_SIZE ||
        (uintptr_t)extra[4] != HIP_ARGS_END)
        return false;
    *args = extra[1];
    *bytes = *(size_t *)extra[3];
    return true;
}

const char *hipGetErrorString(HipStatus status) { return status ? last_text : "no error"; }

HipStatus hipGetLastError(void) {
    const HipStatus status = last_status;
    last_status = HIP_OK;
    return status;
}

HipStatus hipRuntimeGetVersion(int *version) {
    *version = standin_setting("STANDIN_VERSION", 7 * HIP_MAJOR_UNIT);
    return HIP_OK;
}

HipStatus hipGetDevice(int *device) {
    *device = current_device;
    return HIP_OK;
}

HipStatus hipSetDevice(int device) {
    int count = 0;
    if (hipGetDeviceCount(&count) || device < 0 || device >= count)
        return standin_fail(HIP_INVALID_DEVICE, "invalid device ordinal");
    current_device = device;
    return HIP_OK;
}

HipStatus hipThreadExchangeStreamCaptureMode(int *mode) {
    const int previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return HIP_OK;
}

_Thread_local unsigned standin_cluster = 1;

HipStatus hipDrvLaunchKernelEx(const HipLaunchConfig *config, void *function, void **params, void **extra) {
    const HipLaunchAttribute *cluster = config->attrs;
    if (config->numAttrs != 1 || cluster->id != HIP_CLUSTER_DIMENSIONS || !cluster->value[0] ||
        config->gridDimX % cluster->value[0] || cluster->value[1] != 1 || cluster->value[2] != 1)
        return standin_fail(HIP_INVALID_VALUE, "the grid is not whole clusters along x");
    standin_cluster = cluster->value[0];
    const HipStatus status = hipModuleLaunchKernel(
        function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX, config->blockDimY,
        config->blockDimZ, config->sharedMemBytes, config->hStream, params, extra);
    standin_cluster = 1;
    return status;
}

HipStatus hipStreamSynchronize(void *stream) { return HIP_OK; }

HipStatus hipMalloc(void **memory, size_t bytes) {
    const bool failed = standin_must_fail(__func__) || posix_memalign(memory, 256, bytes);
    return failed ? standin_fail(HIP_OUT_OF_MEMORY, "out of memory") : HIP_OK;
}

HipStatus hipFree(void *memory) {
    free(memory);
    return HIP_OK;
}

HipStatus hipMemcpy(void *to, const void *from, size_t bytes, int kind) {
    memcpy(to, from, bytes);
    return HIP_OK;
}
