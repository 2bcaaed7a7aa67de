// route(): from a router's logits to each token's experts and their weights.
#pragma once

#include "core/tensor.h"
#include "moe/router.h"
#include "ops/queue.h"

typedef struct {
    const Tensor *logits, *bias; // the second may be null
    const char *scoring;
    int64_t top_k, groups, top_groups;
    bool renormalizes;
    double scale;
} RouteCall;

// Describes the weights and the ids, which have no memory yet.
bool route_check(const RouteCall *call, Platform platform, Tensor *results, Error *error);
bool route_run(const RouteCall *call, float *weights, int32_t *ids, const Queue *queue, Error *error);
