#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>

#include "arch/sm90/tensor_maps.h"
#include "runtime/cuda_api.h"
#include "runtime/library.h"

#define POINTER(result, name, parameters) result(*name) parameters; // NOLINT(bugprone-macro-parentheses)
typedef struct {
    CUDA_FUNCTIONS(POINTER)
} Cuda;

#define SYMBOL(result, name, parameters) {#name, offsetof(Cuda, name)},
static const Symbol symbols[] = {CUDA_FUNCTIONS(SYMBOL)};

static Cuda cuda;

static const char *describe_status(int status) {
    const char *text = NULL;
    return cuda.cuGetErrorString(status, &text) == 0 ? text : "an unknown CUDA error";
}

static bool open_runtime(RuntimeInfo *info, Error *error) {
    void *library = open_mapped_library("libcuda.so");
    if (!library) library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) return FAIL(error, RUNTIME_ERROR, "no CUDA driver (libcuda.so.1) was found");
    note_library_path(library, info);
    const char *missing = bind_symbols(library, symbols, sizeof symbols / sizeof *symbols, &cuda);
    if (missing) {
        dlclose(library);
        return FAIL(error, RUNTIME_ERROR, "the CUDA driver at %s is too old, as it lacks %s", info->path,
                    missing);
    }

    int version = 0;
    CudaStatus status = cuda.cuInit(0);
    if (!status) status = cuda.cuDriverGetVersion(&version);
    if (!status) status = cuda.cuDeviceGetCount(&info->device_count);
    if (status)
        return FAIL(error, RUNTIME_ERROR, "the CUDA driver at %s finds no usable device: %s", info->path,
                    describe_status(status));
    snprintf(info->version, sizeof info->version, "%d.%d", version / 1000, version % 1000 / 10);
    return true;
}

static bool describe_chip(int index, ChipInfo *chip, Error *error) {
    int device = 0, major = 0, minor = 0;
    CudaStatus status = cuda.cuDeviceGet(&device, index);
    if (!status) status = cuda.cuDeviceGetName(chip->name, sizeof chip->name, device);
    if (!status) status = cuda.cuDeviceGetAttribute(&major, CUDA_CAPABILITY_MAJOR, device);
    if (!status) status = cuda.cuDeviceGetAttribute(&minor, CUDA_CAPABILITY_MINOR, device);
    if (!status) status = cuda.cuDeviceGetAttribute(&chip->units, CUDA_UNIT_COUNT, device);
    if (status)
        return FAIL(error, RUNTIME_ERROR, "describing cuda:%d failed: %s", index, describe_status(status));
    snprintf(chip->chip, sizeof chip->chip, "sm_%d%d", major, minor);
    chip->max_grid = MAX_GRID;
    return true;
}

// The context that frameworks share. It is kept for good, so a race that retains it twice does no harm.
static CudaStatus primary_context(int index, void **context) {
    static _Atomic(void *) contexts[MAX_DEVICES];
    *context = contexts[index];
    if (*context) return 0;
    int device = 0;
    CudaStatus status = cuda.cuDeviceGet(&device, index);
    if (!status) status = cuda.cuDevicePrimaryCtxRetain(context, device);
    if (!status) contexts[index] = *context;
    return status;
}

static int enter(int index, DeviceScope *scope) {
    void *wanted = NULL, *current = NULL;
    CudaStatus status = primary_context(index, &wanted);
    if (!status) status = cuda.cuCtxGetCurrent(&current);
    scope->switched = !status && current != wanted;
    return scope->switched ? cuda.cuCtxPushCurrent_v2(wanted) : status;
}

static void leave(DeviceScope scope) {
    void *popped = NULL;
    if (scope.switched) cuda.cuCtxPopCurrent_v2(&popped);
}

static int load(const void *code_object, const Launch *launch, void **function) {
    enum { MOST_LDS_BYTES = 227 << 10 }; // as a later launch may ask for more than this one
    void *module = NULL;
    CudaStatus status = cuda.cuModuleLoadData(&module, code_object);
    if (status) return status;
    status = cuda.cuModuleGetFunction(function, module, launch->kernel);
    if (!status && launch->large_lds_bytes)
        status = cuda.cuFuncSetAttribute(*function, CUDA_MAX_DYNAMIC_LDS, MOST_LDS_BYTES);
    if (status) cuda.cuModuleUnload(module);
    return status;
}

// A box's rows are swizzled over their whole length.
static CudaStatus encode_map(const TmaTensor *source, TensorMap *map) {
    uint64_t sizes[MAX_TMA_AXES], strides[MAX_TMA_AXES];
    unsigned box[MAX_TMA_AXES], steps[MAX_TMA_AXES];
    int first_starts[MAX_TMA_AXES], last_starts[MAX_TMA_AXES];
    for (int i = 0; i < MAX_TMA_AXES; i++) {
        const TmaAxis axis = source->axes[i];
        sizes[i] = (uint64_t)axis.size;
        strides[i] = axis.size > 1 ? (uint64_t)axis.stride : PIECE_BYTES;
        box[i] = (unsigned)axis.box;
        steps[i] = source->starts[i].stride ? (unsigned)source->starts[i].stride : 1;
        first_starts[i] = source->starts[i].first;
        last_starts[i] = source->starts[i].last;
    }
    const int swizzle = box[0] == 128 ? CUDA_SWIZZLE_128 : box[0] == 64 ? CUDA_SWIZZLE_64 : CUDA_SWIZZLE_32;
    if (source->has_windows)
        return cuda.cuTensorMapEncodeIm2col(map, CUDA_MAP_OF_BYTES, (unsigned)source->rank,
                                            (void *)source->data, sizes, strides + 1, first_starts + 1,
                                            last_starts + 1, box[0], box[1], steps, CUDA_NOT_INTERLEAVED,
                                            swizzle, CUDA_FETCHES_256_BYTES, CUDA_FILLS_ZEROS);
    return cuda.cuTensorMapEncodeTiled(map, CUDA_MAP_OF_BYTES, (unsigned)source->rank, (void *)source->data,
                                       sizes, strides + 1, box, steps, CUDA_NOT_INTERLEAVED, swizzle,
                                       CUDA_FETCHES_256_BYTES, CUDA_FILLS_ZEROS);
}

// Only the driver knows where it has put a parameter with so large an alignment.
static CudaStatus launch_with_maps(const CudaLaunchConfig *config, void *function, const Launch *launch) {
    TensorMaps maps = {0};
    for (int i = 0; i < TENSOR_MAPS; i++) {
        maps.exists[i] = launch->sources[i].rank != 0;
        const CudaStatus status = maps.exists[i] ? encode_map(&launch->sources[i], &maps.of[i]) : 0;
        if (status) return status;
    }
    void *parameters[] = {launch->args, &maps};
    return cuda.cuLaunchKernelEx(config, function, parameters, NULL);
}

// Every kernel may start early, so every kernel calls await_previous_kernel() before it touches memory.
static int launch(void *function, const Launch *launch, void *stream) {
    CudaLaunchAttribute attributes[] = {{CUDA_OVERLAP_PREVIOUS_KERNEL, {!launch->starts_late}},
                                        {CUDA_CLUSTER_DIMENSIONS, {1, (int)launch->cluster_height, 1}}};
    const CudaLaunchConfig config = {launch->grid[0],
                                     launch->grid[1],
                                     1,
                                     launch->threads,
                                     1,
                                     1,
                                     launch->large_lds_bytes,
                                     stream,
                                     attributes,
                                     launch->cluster_height > 1 ? 2 : 1};
    if (launch->sources) return launch_with_maps(&config, function, launch);
    size_t bytes = launch->args_bytes;
    void *extra[] = {(void *)CUDA_ARGS_POINTER, launch->args, (void *)CUDA_ARGS_SIZE, &bytes,
                     (void *)CUDA_ARGS_END};
    return cuda.cuLaunchKernelEx(&config, function, NULL, extra);
}

static int synchronize(void *stream) { return cuda.cuStreamSynchronize(stream); }
static int allocate(void **memory, size_t bytes) { return cuda.cuMemAlloc_v2(memory, bytes); }
static int release(void *memory) { return cuda.cuMemFree_v2(memory); }

static int copy(void *to, const void *from, size_t bytes, CopyDirection direction) {
    (void)direction; // the addresses tell it
    return cuda.cuMemcpy(to, from, bytes);
}

const Driver cuda_driver = {open_runtime, describe_chip, describe_status, enter,   leave, load,
                            launch,       synchronize,   allocate,        release, copy};
