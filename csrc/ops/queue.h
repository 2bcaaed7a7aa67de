// Where a call runs: the CPU, or a stream of one GPU.
#pragma once

#include "core/log.h"
#include "ops/recording.h"
#include "runtime/gpu.h"

typedef struct {
    Device device;
    Gpu *gpu; // null on the CPU, and where the device is only imagined
    void *stream;
    bool synchronous;     // host tensors on a GPU, whose owner knows nothing of streams
    Recording *recording; // if not null, launches go here, and not to the GPU
} Queue;

// The place that serves tensors at `place`: itself, unless AMDKERN_HOST_TENSORS sends them to a GPU.
bool serving_place(Place place, Place *serving, Error *error);

bool open_queue(Place place, void *stream, Queue *queue, Error *error);

// For plans alone: the CPU, a card, or a typical device of a GPU target.
bool imagine_queue(const char *target, Queue *queue, Error *error);

static inline bool is_on_cpu(const Queue *queue) { return queue->device.target->platform == CPU; }

static inline bool logs_plans(const Queue *queue) { return log_enabled() && !queue->recording; }

bool queue_launch(const Queue *queue, const Launch *launch, Error *error);

// Launches a short pass with no LDS of its own, spread over the CUs.
bool launch_spread(Launch launch, const Queue *queue, Error *error);

// Ends a call's launches.
bool finish_queue(const Queue *queue, Error *error);

// For every later queue's device, in any thread.
void set_batch_invariant(bool is_enabled);
bool is_batch_invariant(void);

// For tests: no later queue's device has a longer reach, so that small convolutions run in parts.
void limit_reach(int64_t bytes);
