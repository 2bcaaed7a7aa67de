#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/hip_api.h"
#include "runtime/library.h"

#define POINTER(result, name, parameters) result(*name) parameters; // NOLINT(bugprone-macro-parentheses)
typedef struct {
    HIP_FUNCTIONS(POINTER)
    HIP_LATER_FUNCTIONS(POINTER)
} Hip;

#define SYMBOL(result, name, parameters) {#name, offsetof(Hip, name)},
static const Symbol symbols[] = {HIP_FUNCTIONS(SYMBOL)}, later_symbols[] = {HIP_LATER_FUNCTIONS(SYMBOL)};

static Hip hip;

// HIP also keeps a failure for hipGetLastError, where the framework would find it and take it for its own.
static const char *describe_status(int status) {
    hip.hipGetLastError();
    return hip.hipGetErrorString(status);
}

static char pip_library[PATH_MAX];

void set_pip_hip_library(const char *path) { snprintf(pip_library, sizeof pip_library, "%s", path); }

static bool find_library(void **library, Error *error) {
    const char *chosen = getenv("AMDKERN_HIP_LIBRARY");
    if (chosen && *chosen) {
        *library = dlopen(chosen, RTLD_NOW);
        return *library || FAIL(error, RUNTIME_ERROR, "AMDKERN_HIP_LIBRARY does not open: %s", dlerror());
    }
    // A second copy beside the framework's crashes, so one that is already mapped comes first.
    *library = open_mapped_library("libamdhip64");
    if (*library) return true;
    if (*pip_library) { // the one that a framework in this environment would load later
        *library = dlopen(pip_library, RTLD_NOW);
        return *library ||
               FAIL(error, RUNTIME_ERROR, "the HIP runtime from pip does not open: %s", dlerror());
    }

    const char *root = getenv("ROCM_PATH");
    char in_root[PATH_MAX];
    snprintf(in_root, sizeof in_root, "%s/lib/libamdhip64.so", root && *root ? root : "/opt/rocm");
    const char *const paths[] = {"libamdhip64.so.7", "libamdhip64.so.6", in_root, "libamdhip64.so", NULL};
    *library = open_first_library(paths);
    return *library || FAIL(error, RUNTIME_ERROR,
                            "no HIP runtime (libamdhip64.so) was found: install ROCm 6.0 or newer, or set "
                            "AMDKERN_HIP_LIBRARY to its path");
}

static bool open_runtime(RuntimeInfo *info, Error *error) {
    void *library = NULL;
    if (!find_library(&library, error)) return false;
    note_library_path(library, info);
    const char *missing = bind_symbols(library, symbols, sizeof symbols / sizeof *symbols, &hip);
    if (missing) {
        dlclose(library);
        return FAIL(error, RUNTIME_ERROR,
                    "%s lacks %s, so it is too old or no HIP runtime: install ROCm 6.0 or newer", info->path,
                    missing);
    }
    bind_symbols(library, later_symbols, sizeof later_symbols / sizeof *later_symbols, &hip);

    int version = 0;
    HipStatus status = hip.hipRuntimeGetVersion(&version);
    if (!status) status = hip.hipGetDeviceCount(&info->device_count);
    if (status)
        return FAIL(error, RUNTIME_ERROR, "the HIP runtime at %s finds no usable device: %s", info->path,
                    describe_status(status));
    snprintf(info->version, sizeof info->version, "%d.%d.%d", version / HIP_MAJOR_UNIT,
             version % HIP_MAJOR_UNIT / HIP_MINOR_UNIT, version % HIP_MINOR_UNIT);
    info->loads_generic_targets = version >= 6 * HIP_MAJOR_UNIT + 4 * HIP_MINOR_UNIT;
    return true;
}

static bool describe_chip(int index, ChipInfo *chip, Error *error) {
    HipProperties properties = {0};
    const HipStatus status = hip.hipGetDevicePropertiesR0600(&properties, index);
    if (status)
        return FAIL(error, RUNTIME_ERROR, "describing hip:%d failed: %s", index, describe_status(status));
    snprintf(chip->name, sizeof chip->name, "%.255s", properties.name);
    // Features follow a colon, as in gfx942:sramecc+:xnack-. The code objects run with any of them.
    snprintf(chip->chip, sizeof chip->chip, "%.*s", (int)strcspn(properties.gcnArchName, ":"),
             properties.gcnArchName);
    chip->units = properties.multiProcessorCount;
    chip->max_grid = properties.maxGridSize[1];
    chip->lacks_multicast = properties.asicRevision == 0;
    return true;
}

static int enter(int index, DeviceScope *scope) {
    const HipStatus status = hip.hipGetDevice(&scope->previous);
    scope->switched = !status && scope->previous != index;
    return scope->switched ? hip.hipSetDevice(index) : status;
}

static void leave(DeviceScope scope) {
    if (scope.switched) hip.hipSetDevice(scope.previous);
}

static int load(const void *code_object, const Launch *launch, void **function) {
    // A kernel's first use may fall inside a graph capture, whose strict modes forbid allocating.
    int capture_mode = HIP_CAPTURE_RELAXED;
    hip.hipThreadExchangeStreamCaptureMode(&capture_mode);
    void *module = NULL;
    HipStatus status = hip.hipModuleLoadData(&module, code_object);
    if (!status) {
        status = hip.hipModuleGetFunction(function, module, launch->kernel);
        if (status) hip.hipModuleUnload(module);
    }
    hip.hipThreadExchangeStreamCaptureMode(&capture_mode);
    return status;
}

static int launch_clusters(void *function, const Launch *launch, void *stream, void **extra) {
    HipLaunchAttribute cluster = {HIP_CLUSTER_DIMENSIONS, {launch->cluster, 1, 1}};
    const HipLaunchConfig config = {launch->grid[0], launch->grid[1], 1, launch->threads, 1, 1, 0,
                                    stream,          &cluster,        1};
    return hip.hipDrvLaunchKernelEx ? hip.hipDrvLaunchKernelEx(&config, function, NULL, extra)
                                    : HIP_NOT_SUPPORTED;
}

static int launch(void *function, const Launch *launch, void *stream) {
    size_t bytes = launch->args_bytes;
    void *extra[] = {(void *)HIP_ARGS_POINTER, launch->args, (void *)HIP_ARGS_SIZE, &bytes,
                     (void *)HIP_ARGS_END};
    if (launch->cluster > 1) return launch_clusters(function, launch, stream, extra);
    return hip.hipModuleLaunchKernel(function, launch->grid[0], launch->grid[1], 1, launch->threads, 1, 1, 0,
                                     stream, NULL, extra);
}

static int synchronize(void *stream) { return hip.hipStreamSynchronize(stream); }
static int allocate(void **memory, size_t bytes) { return hip.hipMalloc(memory, bytes); }
static int release(void *memory) { return hip.hipFree(memory); }

static int copy(void *to, const void *from, size_t bytes, CopyDirection direction) {
    return hip.hipMemcpy(to, from, bytes, direction == TO_DEVICE ? HIP_COPY_TO_DEVICE : HIP_COPY_TO_HOST);
}

const Driver hip_driver = {open_runtime, describe_chip, describe_status, enter,   leave, load,
                           launch,       synchronize,   allocate,        release, copy};
