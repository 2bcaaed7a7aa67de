#include "runtime/gpu.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    _Atomic(void *) function; // loaded at the first launch
    _Atomic uint64_t launches;
} Kernel;

struct Gpu {
    const Driver *driver;
    Place place;
    Device device;
    const BuiltTarget *built;
    Kernel kernels[]; // beside built->objects
};

typedef struct {
    const Driver *driver;
    _Atomic bool open;
    RuntimeInfo info;
    _Atomic(Gpu *) gpus[MAX_DEVICES];
} Runtime;

static Runtime runtimes[PLATFORM_COUNT] = {
    [HIP] = {.driver = &hip_driver},
    [CUDA] = {.driver = &cuda_driver},
};

// Held for whatever happens once. A launch of a loaded kernel takes no lock.
static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;

const RuntimeInfo *open_runtime_of(Platform platform, Error *error) {
    Runtime *runtime = &runtimes[platform];
    if (runtime->open) return &runtime->info;
    pthread_mutex_lock(&setup_lock);
    const bool open = runtime->open || runtime->driver->open(&runtime->info, error);
    if (runtime->info.device_count > MAX_DEVICES) runtime->info.device_count = MAX_DEVICES;
    runtime->open = open;
    pthread_mutex_unlock(&setup_lock);
    return open ? &runtime->info : NULL;
}

bool describe_gpu(Place place, ChipInfo *chip, Error *error) {
    const RuntimeInfo *info = open_runtime_of(place.platform, error);
    if (!info) return false;
    if (place.index < 0 || place.index >= info->device_count)
        return FAIL(error, VALUE_ERROR, "there is no device %s: the runtime at %s sees %d",
                    place_text(place).chars, info->path, info->device_count);
    return runtimes[place.platform].driver->describe_chip(place.index, chip, error);
}

static const BuiltTarget *built_target(const Target *target) {
    for (const BuiltTarget *built = built_targets; built->target; built++)
        if (strcmp(built->target, target->name) == 0) return built;
    return NULL;
}

static void explain_unserved(Place place, const char *chip, Error *error) {
    if (strstr(chip, "-strict")) { // a target of its own to the runtime, which clang 22 cannot build for
        set_error(error, RUNTIME_ERROR,
                  "%s calls itself %s, and so refuses amdkern's kernels: set HSA_DISABLE_GFX12_STRICT=1",
                  place_text(place).chars, chip);
        return;
    }
    Text served = {""};
    for (const Target *target = gpu_targets; target < gpu_targets + gpu_target_count; target++) {
        if (target->platform != place.platform) continue;
        if (target_serves(target, chip)) {
            set_error(error, RUNTIME_ERROR,
                      "%s is a %s, but this amdkern was built without its target, %s: reinstall it with "
                      "AMDKERN_TARGETS=%s",
                      place_text(place).chars, chip, target->name, target->name);
            return;
        }
        append(&served, "%s%s", *served.chars ? ", " : "", target->name);
    }
    set_error(error, RUNTIME_ERROR, "%s is a %s, which amdkern does not support; its targets are %s",
              place_text(place).chars, chip, served.chars);
}

static bool choose_target(Place place, const char *chip, const Target **chosen, Error *error) {
    const RuntimeInfo *info = &runtimes[place.platform].info;
    for (const Target *target = gpu_targets; target < gpu_targets + gpu_target_count; target++) {
        if (!target_serves(target, chip) || !built_target(target)) continue;
        if (strstr(target->name, "-generic") && !info->loads_generic_targets)
            return FAIL(
                error, RUNTIME_ERROR,
                "%s is a %s, whose kernels (%s) need ROCm 6.4 or newer, but the HIP runtime at %s is %s",
                place_text(place).chars, chip, target->name, info->path, info->version);
        *chosen = target;
        return true;
    }
    explain_unserved(place, chip, error);
    return false;
}

static Gpu *create_gpu(Place place, Error *error) {
    ChipInfo chip = {0};
    const Target *target = NULL;
    if (!describe_gpu(place, &chip, error) || !choose_target(place, chip.chip, &target, error)) return NULL;
    const BuiltTarget *built = built_target(target);
    Gpu *gpu = calloc(1, sizeof *gpu + (size_t)built->count * sizeof *gpu->kernels);
    if (!gpu) {
        set_error(error, MEMORY_ERROR, "no memory to open %s", place_text(place).chars);
        return NULL;
    }
    gpu->driver = runtimes[place.platform].driver;
    gpu->place = place;
    gpu->device = (Device){target,
                           chip.units > 0 ? chip.units : target->typical_units,
                           chip.max_grid > 0 && chip.max_grid < MAX_GRID ? chip.max_grid : MAX_GRID,
                           BUFFER_REACH,
                           chip.lacks_multicast,
                           false};
    gpu->built = built;
    return gpu;
}

Gpu *open_gpu(Place place, Error *error) {
    if (place.index < 0 || place.index >= MAX_DEVICES) return create_gpu(place, error); // which refuses it
    _Atomic(Gpu *) *slot = &runtimes[place.platform].gpus[place.index];
    Gpu *known = *slot;
    if (known) return known;
    Gpu *created = create_gpu(place, error);
    if (!created || atomic_compare_exchange_strong(slot, &known, created)) return created;
    free(created); // another thread was first
    return known;
}

const Device *gpu_device(const Gpu *gpu) { return &gpu->device; }
const BuiltTarget *gpu_kernels(const Gpu *gpu) { return gpu->built; }
uint64_t gpu_launch_count(const Gpu *gpu, int kernel_index) { return gpu->kernels[kernel_index].launches; }

static bool succeeded(const Gpu *gpu, int status, const char *action, const char *object, Error *error) {
    return !status || FAIL(error, RUNTIME_ERROR, "%s %s on %s failed: %s (error %d)", action, object,
                           place_text(gpu->place).chars, gpu->driver->describe_status(status), status);
}

static bool enter(const Gpu *gpu, DeviceScope *scope, Error *error) {
    return succeeded(gpu, gpu->driver->enter(gpu->place.index, scope), "selecting", "the device", error);
}

static bool leave(const Gpu *gpu, DeviceScope scope, bool result) {
    gpu->driver->leave(scope);
    return result;
}

static bool load_once(const Gpu *gpu, const CodeObject *object, const Launch *launch, Kernel *kernel,
                      Error *error) {
    if (kernel->function) return true;
    pthread_mutex_lock(&setup_lock);
    void *function = kernel->function;
    const int status = function ? 0 : gpu->driver->load(object->image, launch, &function);
    if (!status) kernel->function = function;
    pthread_mutex_unlock(&setup_lock);
    return succeeded(gpu, status, "loading", object->kernel, error);
}

static int compare_to_kernel(const void *name, const void *object) {
    return strcmp(name, ((const CodeObject *)object)->kernel);
}

bool gpu_launch(Gpu *gpu, const Launch *launch, void *stream, Error *error) {
    const BuiltTarget *built = gpu->built;
    const CodeObject *object =
        bsearch(launch->kernel, built->objects, (size_t)built->count, sizeof *object, compare_to_kernel);
    if (!object) return FAIL(error, RUNTIME_ERROR, "%s was not built for %s", launch->kernel, built->target);
    Kernel *kernel = &gpu->kernels[object - built->objects];

    // Only Hopper's own kernels may overlap. The others do not wait for the one before them, and their LDS is
    // static.
    Launch plain = *launch;
    plain.starts_late = true;
    plain.large_lds_bytes = 0;
    if (gpu->device.target->family != HOPPER) launch = &plain;

    DeviceScope scope;
    if (!enter(gpu, &scope, error)) return false;
    const bool launched = load_once(gpu, object, launch, kernel, error) &&
                          succeeded(gpu, gpu->driver->launch(kernel->function, launch, stream), "launching",
                                    launch->kernel, error);
    atomic_fetch_add_explicit(&kernel->launches, launched, memory_order_relaxed);
    return leave(gpu, scope, launched);
}

bool gpu_synchronize(Gpu *gpu, void *stream, Error *error) {
    DeviceScope scope;
    return enter(gpu, &scope, error) &&
           leave(gpu, scope, succeeded(gpu, gpu->driver->synchronize(stream), "running", "a kernel", error));
}

bool gpu_allocate(Gpu *gpu, void **memory, size_t bytes, Error *error) {
    DeviceScope scope;
    return enter(gpu, &scope, error) &&
           leave(gpu, scope,
                 succeeded(gpu, gpu->driver->allocate(memory, bytes), "allocating", "memory", error));
}

void gpu_release(Gpu *gpu, void *memory) {
    DeviceScope scope;
    Error ignored;
    if (enter(gpu, &scope, &ignored))
        leave(gpu, scope, succeeded(gpu, gpu->driver->release(memory), "freeing", "memory", &ignored));
}

bool gpu_copy(Gpu *gpu, void *to, const void *from, size_t bytes, CopyDirection direction, Error *error) {
    DeviceScope scope;
    return enter(gpu, &scope, error) &&
           leave(gpu, scope,
                 succeeded(gpu, gpu->driver->copy(to, from, bytes, direction), "copying", "memory", error));
}
