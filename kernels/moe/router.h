// route(): its arguments, and the scores and their order, which the kernel and the CPU share.
#pragma once

#include "common/activation.h"
#include "common/matrix_view.h"
#include "common/pixel_view.h"
#include "common/routes.h"
#include "formats/minifloat.h"

enum { MAX_ROUTER_GROUPS = 32 };

typedef struct {
    MatrixView logits, bias; // [tokens, experts], and one row or null data
    float *weights;
    int32_t *ids;
    int64_t tokens;
    Divisor group_size;
    int32_t experts, top_k, groups, top_groups, workgroups;
    ElementType type, bias_type;
    float scale;
    bool is_softmax, renormalizes;
} RouterArgs;

// Greater for a greater float, and greatest for a NaN, which is thus picked and shows in the weights.
HOST_DEVICE uint32_t order_of(float value) {
    const uint32_t bits = value == 0 ? 0 : bits_of(value);
    return value != value ? UINT32_MAX : bits >> 31 ? ~bits : bits | 1U << 31;
}

HOST_DEVICE float value_in_order(uint32_t order) { return float_of(order >> 31 ? order ^ 1U << 31 : ~order); }

// No two are equal, since ties go to the lower id. None is 0, and all are below NO_RANK.
#define NO_RANK UINT64_MAX
HOST_DEVICE uint64_t rank_of(uint32_t order, int id) {
    return (uint64_t)order << 32 | (uint32_t)(MAX_EXPERTS - id);
}
HOST_DEVICE int id_of(uint64_t rank) { return MAX_EXPERTS - (int)(uint32_t)rank; }

// Of the ranks that have not been picked, which are those below the last pick.
HOST_DEVICE uint64_t better(uint64_t best, uint64_t rank, uint64_t last) {
    return rank < last && rank > best ? rank : best;
}

typedef struct {
    float largest, sum; // of the logits, and of their exponentials after that is taken off
} Softmax;

HOST_DEVICE float exponential(float logit, float largest) { return quick_exp2((logit - largest) * LOG2_E); }

HOST_DEVICE float score_of(const RouterArgs *job, Softmax softmax, float logit) {
    return job->is_softmax ? exponential(logit, softmax.largest) / softmax.sum : sigmoid(logit);
}

// Otherwise the logits have the scores' order, and still tell apart those that round alike.
HOST_DEVICE bool picks_by_scores(const RouterArgs *job) {
    return job->bias.data || job->top_groups < job->groups;
}

// By the sum of its best two.
HOST_DEVICE uint64_t rank_of_group(const RouterArgs *job, const uint32_t *orders, int group) {
    const uint32_t size = job->group_size.value;
    uint32_t first = 0, second = 0;
    for (uint32_t expert = (uint32_t)group * size; expert < (uint32_t)(group + 1) * size; expert++) {
        const uint32_t order = orders[expert];
        second = greater(second, order < first ? order : first);
        first = greater(first, order);
    }
    return rank_of(order_of(value_in_order(first) + (size > 1 ? value_in_order(second) : 0)), group);
}

// `sum` is of the picked scores. Scores that have all underflowed give zeros.
HOST_DEVICE float weight_of(const RouterArgs *job, float score, float sum) {
    return (job->renormalizes ? score / (sum + 1e-20F) : score) * job->scale;
}
