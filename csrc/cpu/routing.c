// route(), a token at a time.
#include "cpu/routing.h"
#include "cpu/elements.h"
#include "cpu/threads.h"

static float logit_of(const RouterArgs *job, int64_t token, int expert) {
    return read_element(job->type, element_at(job->type, job->logits, token, expert));
}

static Softmax softmax_of(const RouterArgs *job, const uint32_t *orders) {
    uint32_t largest = 0;
    for (int expert = 0; expert < job->experts; expert++) largest = greater(largest, orders[expert]);
    double sum = 0;
    for (int expert = 0; expert < job->experts; expert++)
        sum += exponential(value_in_order(orders[expert]), value_in_order(largest));
    return (Softmax){value_in_order(largest), (float)sum};
}

// Only the experts of the best groups keep a rank.
static void rank_experts(const RouterArgs *job, const uint32_t *orders, uint64_t *ranks) {
    uint64_t groups[MAX_ROUTER_GROUPS] = {0};
    for (int group = 0; group < job->groups && job->top_groups < job->groups; group++)
        groups[group] = rank_of_group(job, orders, group);
    for (int group = 0, expert = 0; group < job->groups; group++) {
        int ahead = 0;
        for (int other = 0; other < job->groups; other++) ahead += groups[other] > groups[group];
        for (uint32_t i = 0; i < job->group_size.value; i++, expert++)
            ranks[expert] = ahead < job->top_groups ? rank_of(orders[expert], expert) : 0;
    }
}

static void route_token(const RouterArgs *job, int64_t token) {
    uint32_t orders[MAX_EXPERTS] = {0};
    for (int expert = 0; expert < job->experts; expert++)
        orders[expert] = order_of(logit_of(job, token, expert));
    const Softmax softmax = job->is_softmax ? softmax_of(job, orders) : (Softmax){0, 1};
    for (int expert = 0; expert < job->experts && picks_by_scores(job); expert++) {
        const float bias =
            job->bias.data ? read_element(job->bias_type, element_at(job->bias_type, job->bias, 0, expert))
                           : 0;
        orders[expert] = order_of(score_of(job, softmax, value_in_order(orders[expert])) + bias);
    }
    uint64_t ranks[MAX_EXPERTS] = {0}, last = NO_RANK;
    rank_experts(job, orders, ranks);
    float *weights = job->weights + token * job->top_k, sum = 0;
    for (int pick = 0; pick < job->top_k; pick++) {
        uint64_t best = 0;
        for (int expert = 0; expert < job->experts; expert++) best = better(best, ranks[expert], last);
        last = best;
        job->ids[token * job->top_k + pick] = id_of(best);
        sum += weights[pick] = score_of(job, softmax, logit_of(job, token, id_of(best)));
    }
    for (int pick = 0; pick < job->top_k; pick++) weights[pick] = weight_of(job, weights[pick], sum);
}

static void route_share(const void *context, int thread) {
    const RouterArgs *job = context;
#pragma omp for schedule(static)
    for (int64_t token = 0; token < job->tokens; token++) route_token(job, token);
}

void cpu_route(const RouterArgs *job, CpuPlan plan) { run_on_threads(plan.threads, route_share, job); }
