// route(). A wave has a token, and picks its experts one by one: each is the best below the last.
#include "moe/router.h"
#include "util/pixels.h"
#include "util/scalar.h"

#define EACH_OWN_EXPERT for (int expert = lane_id(); expert < job->experts; expert += WAVE_SIZE)

INLINE uint64_t best_in_wave(uint64_t rank) {
    UNROLL
    for (int distance = 1; distance < WAVE_SIZE; distance *= 2) {
        const uint32_t lane = (uint32_t)(lane_id() ^ distance);
        const uint64_t other =
            (uint64_t)from_lane((uint32_t)(rank >> 32), lane) << 32 | from_lane((uint32_t)rank, lane);
        rank = other > rank ? other : rank;
    }
    return rank;
}

// `groups` has a bit for each that may be picked from.
INLINE uint64_t next_expert(const RouterArgs *job, const uint32_t *orders, uint32_t groups, uint64_t last) {
    uint64_t best = 0;
    EACH_OWN_EXPERT {
        if (groups >> divide((uint32_t)expert, job->group_size) & 1)
            best = better(best, rank_of(orders[expert], expert), last);
    }
    return best_in_wave(best);
}

INLINE Softmax softmax_of(const RouterArgs *job, const uint32_t *orders) {
    const float largest = value_in_order((uint32_t)(next_expert(job, orders, UINT32_MAX, NO_RANK) >> 32));
    float sum = 0;
    EACH_OWN_EXPERT { sum += exponential(value_in_order(orders[expert]), largest); }
    const Softmax softmax = {largest, wave_sum(sum)};
    return softmax;
}

INLINE void order_by_scores(const RouterArgs *job, Softmax softmax, uint32_t *orders) {
    EACH_OWN_EXPERT {
        const float bias = job->bias.data ? load_element(job->bias_type, job->bias, 0, expert) : 0;
        orders[expert] = order_of(score_of(job, softmax, value_in_order(orders[expert])) + bias);
    }
}

INLINE uint32_t pick_groups(const RouterArgs *job, const uint32_t *orders) {
    if (job->top_groups == job->groups) return UINT32_MAX;
    const uint64_t own = lane_id() < job->groups ? rank_of_group(job, orders, lane_id()) : 0;
    uint32_t groups = 0;
    uint64_t last = NO_RANK;
    NO_UNROLL
    for (int pick = 0; pick < job->top_groups; pick++) {
        last = best_in_wave(better(0, own, last));
        groups |= 1U << id_of(last);
    }
    return groups;
}

INLINE void route_token(const RouterArgs *job, int64_t token, uint32_t *orders) {
    lds_barrier(); // every lane has done with the last token
    EACH_OWN_EXPERT { orders[expert] = order_of(load_element(job->type, job->logits, token, expert)); }
    lds_barrier(); // every lane has written its logits
    Softmax softmax = {0, 1};
    if (job->is_softmax) softmax = softmax_of(job, orders);
    if (picks_by_scores(job)) order_by_scores(job, softmax, orders);
    lds_barrier(); // and its scores
    const uint32_t groups = pick_groups(job, orders);
    uint64_t last = NO_RANK;
    int id = 0; // the lane's pick
    NO_UNROLL
    for (int pick = 0; pick < job->top_k; pick++) {
        last = next_expert(job, orders, groups, last);
        id = pick == lane_id() ? id_of(last) : id;
    }
    const bool has_pick = lane_id() < job->top_k;
    const float score = score_of(job, softmax, load_element(job->type, job->logits, token, id)),
                sum = wave_sum(has_pick ? score : 0);
    if (!has_pick) return;
    job->weights[token * job->top_k + lane_id()] = weight_of(job, score, sum);
    job->ids[token * job->top_k + lane_id()] = id;
}

KERNEL(KERNEL_NAME, WAVE_SIZE, RouterArgs) {
    SHARED uint32_t orders[MAX_EXPERTS];
    await_previous_kernel();
    admit_next_kernel();
    NO_UNROLL
    for (int64_t token = group_x(); token < args.tokens; token += args.workgroups)
        route_token(&args, token, orders);
}
