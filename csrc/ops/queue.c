#include "ops/queue.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/cards.h"
#include "core/integers.h"
#include "cpu/threads.h"

bool serving_place(Place place, Place *serving, Error *error) {
    static _Atomic enum { UNREAD, ON_CPU, ON_HIP } host_tensors;
    *serving = place;
    if (place.platform != CPU) return true;
    if (host_tensors == UNREAD) {
        const char *value = getenv("AMDKERN_HOST_TENSORS");
        if (value && *value && strcmp(value, "hip") != 0)
            return FAIL(error, VALUE_ERROR, "AMDKERN_HOST_TENSORS is '%.64s', but must be 'hip' or empty",
                        value);
        host_tensors = value && *value ? ON_HIP : ON_CPU;
    }
    if (host_tensors == ON_HIP) *serving = (Place){HIP, 0};
    return true;
}

static _Atomic int64_t reach_limit = INT64_MAX;

void limit_reach(int64_t bytes) { reach_limit = bytes; }

static _Atomic bool batch_invariant;

void set_batch_invariant(bool is_enabled) { batch_invariant = is_enabled; }
bool is_batch_invariant(void) { return batch_invariant; }

static void apply_settings(Device *device) {
    device->reach = smaller(device->reach, reach_limit);
    device->is_batch_invariant = batch_invariant;
}

static Queue cpu_queue(void) {
    return (Queue){.device = {&cpu_target, cpu_threads(), 0, reach_limit, false, batch_invariant}};
}

bool open_queue(Place place, void *stream, Queue *queue, Error *error) {
    Place serving;
    if (!serving_place(place, &serving, error)) return false;
    if (serving.platform == CPU) {
        *queue = cpu_queue();
        return true;
    }
    Gpu *gpu = open_gpu(serving, error);
    if (!gpu) return false;
    *queue = (Queue){*gpu_device(gpu), gpu, stream, place.platform == CPU, NULL};
    apply_settings(&queue->device);
    return true;
}

bool imagine_queue(const char *target, Queue *queue, Error *error) {
    *queue = cpu_queue();
    if (strcasecmp(target, cpu_target.name) != 0 && !named_device(target, &queue->device, error))
        return false;
    apply_settings(&queue->device);
    return true;
}

bool queue_launch(const Queue *queue, const Launch *launch, Error *error) {
    if (queue->recording) return record_launch(queue->recording, launch, queue->device.target, error);
    return gpu_launch(queue->gpu, launch, queue->stream, error);
}

// Workgroups that start early crowd onto the CUs that are free first, which then have most of the work. A few
// are kept apart by asking for LDS, and up to one round of them start late. More rounds even out.
bool launch_spread(Launch launch, const Queue *queue, Error *error) {
    enum { THIRD_OF_LDS = 70 << 10, ROUND = 8 };
    const int64_t workgroups = (int64_t)launch.grid[0] * launch.grid[1], units = queue->device.units;
    launch.large_lds_bytes = workgroups <= units ? THIRD_OF_LDS : 1; // a kernel loaded with none gets no more
    launch.starts_late = workgroups > units && workgroups <= ROUND * units;
    return queue_launch(queue, &launch, error);
}

bool finish_queue(const Queue *queue, Error *error) {
    return !queue->synchronous || queue->recording || gpu_synchronize(queue->gpu, queue->stream, error);
}
