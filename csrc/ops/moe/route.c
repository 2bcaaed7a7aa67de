#include "ops/moe/route.h"

#include <inttypes.h>
#include <string.h>

#include "cpu/routing.h"
#include "ops/checks.h"
#include "ops/tile/tile.h"

static bool check_floats(const Tensor *tensor, Platform platform, Error *error) {
    ElementType type = BF16;
    if (tensor && !element_type_of(tensor->dtype, &type))
        return FAIL(error, TYPE_ERROR, "%s is %s, but must be bfloat16, float16 or float32", tensor->name,
                    dtype_text(tensor->dtype).chars);
    return platform == CPU || check_aligned(tensor, error);
}

static bool check_shapes(const RouteCall *call, Error *error) {
    const Tensor *logits = call->logits, *bias = call->bias;
    if (logits->rank != 2 || logits->shape[1] < 1 || logits->shape[1] > MAX_EXPERTS)
        return FAIL(error, VALUE_ERROR, "logits has shape %s, but must be [T, E], with 1 to %d experts",
                    shape_text(logits).chars, MAX_EXPERTS);
    return !bias || (bias->rank == 1 && bias->shape[0] == logits->shape[1]) ||
           FAIL(error, VALUE_ERROR, "bias has shape %s, but must be [%" PRId64 "]", shape_text(bias).chars,
                logits->shape[1]);
}

static bool check_count(const char *name, int64_t count, int64_t most, Error *error) {
    return (count >= 1 && count <= most) ||
           FAIL(error, VALUE_ERROR, "%s is %" PRId64 ", but must be from 1 to %" PRId64, name, count, most);
}

static bool check_options(const RouteCall *call, Error *error) {
    const int64_t experts = call->logits->shape[1];
    if (!call->scoring || (strcmp(call->scoring, "softmax") != 0 && strcmp(call->scoring, "sigmoid") != 0))
        return FAIL(error, VALUE_ERROR, "scoring is '%.64s', but must be 'softmax' or 'sigmoid'",
                    call->scoring ? call->scoring : "None");
    if (!check_count("groups", call->groups, MAX_ROUTER_GROUPS, error)) return false;
    if (experts % call->groups)
        return FAIL(error, VALUE_ERROR, "groups is %" PRId64 ", but must divide the %" PRId64 " experts",
                    call->groups, experts);
    return check_count("top_groups", call->top_groups, call->groups, error) &&
           check_count("top_k", call->top_k, smaller(MAX_TOP_K, experts / call->groups * call->top_groups),
                       error);
}

bool route_check(const RouteCall *call, Platform platform, Tensor *results, Error *error) {
    return check_same_place(call->bias, call->logits, error) && check_floats(call->logits, platform, error) &&
           check_floats(call->bias, platform, error) && check_shapes(call, error) &&
           check_options(call, error) &&
           describe_like(&results[0], call->logits, dtype_of(FP32), call->top_k, error) &&
           describe_like(&results[1], call->logits, (DLDataType){kDLInt, 32, 1}, call->top_k, error);
}

bool route_run(const RouteCall *call, float *weights, int32_t *ids, const Queue *queue, Error *error) {
    const Tensor *logits = call->logits, *bias = call->bias;
    RouterArgs args = {.logits = {logits->data, logits->strides[0], logits->strides[1]},
                       .bias = {bias ? bias->data : NULL, 0, bias ? bias->strides[0] : 0},
                       .weights = weights,
                       .ids = ids,
                       .tokens = logits->shape[0],
                       .group_size = divisor_of(logits->shape[1] / call->groups),
                       .experts = (int32_t)logits->shape[1],
                       .top_k = (int32_t)call->top_k,
                       .groups = (int32_t)call->groups,
                       .top_groups = (int32_t)call->top_groups,
                       .workgroups = (int32_t)smaller(logits->shape[0], queue->device.max_grid),
                       .type = checked_type(logits),
                       .bias_type = checked_type(bias ? bias : logits),
                       .scale = (float)call->scale,
                       .is_softmax = strcmp(call->scoring, "softmax") == 0,
                       .renormalizes = call->renormalizes};
    if (!args.tokens) return true;
    if (is_on_cpu(queue)) {
        CpuPlan plan;
        if (!plan_cpu((double)args.tokens * args.experts * args.top_k, &queue->device, NULL, &plan, error))
            return false;
        cpu_route(&args, plan);
        return true;
    }
    const Launch launch = {.kernel = "moe_route",
                           .grid = {(unsigned)args.workgroups, 1},
                           .threads = (unsigned)queue->device.target->wave_size,
                           .args = &args,
                           .args_bytes = sizeof args};
    return queue_launch(queue, &launch, error) && finish_queue(queue, error);
}
