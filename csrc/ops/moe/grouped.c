#include "ops/moe/grouped.h"

#include <inttypes.h>

#include "core/log.h"
#include "ops/checks.h"

// Reading them from a GPU's memory would mean a sync. There the kernels only keep within the rows.
static bool check_host_offsets(const Tensor *offsets, int64_t rows, Error *error) {
    const IndexView ends = index_view(offsets);
    for (int64_t expert = 0, start = 0; offsets->place.platform == CPU && expert < offsets->shape[0];
         expert++) {
        const int64_t end = index_at(&ends, 0, expert);
        if (end < start || end > rows)
            return FAIL(error, VALUE_ERROR,
                        "offsets[%" PRId64 "] is %" PRId64 ", but must be from %" PRId64 " to x's %" PRId64
                        " rows: offsets are cumulative row ends",
                        expert, end, start, rows);
        start = end;
    }
    return true;
}

bool grouped_check(GroupedCall *call, Platform platform, Tensor *result, Error *error) {
    const Tensor *x = call->x, *offsets = call->offsets;
    GivenOperand *weights = &call->weights.operand;
    const Tensor *const operands[] = {
        x,       weights->codes, weights->scales, weights->zeros, weights->global_scale, call->weights.bias,
        offsets, call->out,      call->workspace};
    const int count = sizeof operands / sizeof operands[0];
    if (!check_places(operands, count, error) || !check_tokens(x, platform, error) ||
        !check_expert_weights(&call->weights, x, x->shape[1], error) || !check_indices(offsets, error))
        return false;
    if (x->shape[0] > MAX_GROUPED_ROWS)
        return FAIL(error, VALUE_ERROR, "x has %" PRId64 " rows, but may have 2^30 at most", x->shape[0]);
    if (offsets->rank != 1 || offsets->shape[0] != weights->codes->shape[0])
        return FAIL(error, VALUE_ERROR,
                    "offsets has shape %s, but must be [%" PRId64 "]: the end of each expert's rows",
                    shape_text(offsets).chars, weights->codes->shape[0]);
    return check_host_offsets(offsets, x->shape[0], error) &&
           describe_like(result, x, x->dtype, weights->rows, error) &&
           check_memory(operands, count, result, platform, error);
}

GroupedGemm grouped_fold(const GroupedCall *call, const Tensor *out) {
    const ElementType type = checked_type(call->x);
    GroupedGemm grouped = {fold_expert_weights(&call->weights, type), index_view(call->offsets)};
    ScaledGemm *gemm = &grouped.gemms.gemm;
    gemm->a = (Operand){.codes = view_of_items(call->x, call->x->strides[0], code_run_log2((Format)type)),
                        .format = (Format)type};
    gemm->out = (MatrixView){out->data, out->strides[0], out->strides[1]};
    gemm->tokens = out->shape[0];
    return grouped;
}

bool grouped_plan(const GroupedGemm *grouped, const Device *device, const char *variant, GroupedPlan *plan,
                  Error *error) {
    const ScaledGemm *gemm = &grouped->gemms.gemm;
    *plan = (GroupedPlan){0};
    if (device->target->platform != CPU)
        return plan_experts(&grouped->gemms, true, device, variant, &plan->gpu, error);
    return plan_cpu((double)gemm->tokens * (double)gemm->rows * (double)gemm->k, device, variant, &plan->cpu,
                    error);
}

Text grouped_plan_text(const GroupedGemm *grouped, const Device *device, const GroupedPlan *plan) {
    const ScaledGemm *gemm = &grouped->gemms.gemm;
    Text text = {""};
    append(&text, "grouped_gemm %s E=%d M=%" PRId64 " N=%" PRId64 " K=%" PRId64 " on %s: ",
           format_text(gemm->b.format).chars, grouped->gemms.experts, gemm->tokens, gemm->rows, gemm->k,
           device->target->name);
    if (plan->cpu.kernels)
        describe_cpu(&text, plan->cpu);
    else
        describe_experts(&text, &plan->gpu);
    return text;
}

bool grouped_run(const GroupedGemm *grouped, const GroupedPlan *plan, const Queue *queue, Error *error) {
    const ScaledGemm *gemm = &grouped->gemms.gemm;
    if (logs_plans(queue)) log_once(grouped_plan_text(grouped, &queue->device, plan).chars);
    if (!gemm->tokens || !gemm->rows) return true;
    if (plan->cpu.kernels) return cpu_grouped_gemm(grouped, plan->cpu, error);
    const Groups groups = {
        .count = grouped->gemms.experts, .rows = (int32_t)gemm->tokens, .ends = grouped->ends};
    ClearArgs clear = {groups, gemm->out, (int32_t)gemm->rows,
                       workgroups_for(smaller(gemm->tokens, 2L * queue->device.units), queue)};
    return launch_pass("moe_clear", clear.workgroups, PASS_THREADS, &clear, sizeof clear, queue, error) &&
           launch_experts(&grouped->gemms, groups, &plan->gpu, queue, error) && finish_queue(queue, error);
}
