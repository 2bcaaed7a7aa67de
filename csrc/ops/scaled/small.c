#include "ops/scaled/small.h"

#include <inttypes.h>

#include "scaled/small_args.h"

static int rows_of_workgroup(const Device *device) {
    return device->target->wave_size / LANES_ALONG_K * LANE_ROWS;
}

static int64_t workgroups_for(const ScaledGemm *gemm, const Device *device) {
    return ceil_div(gemm->rows, rows_of_workgroup(device));
}

// As many as lets every workgroup start at once, and then as few as take K in so many turns.
static int waves_for(const ScaledGemm *gemm, const Device *device) {
    const int64_t steps = ceil_div(gemm->k, SMALL_STEP_K);
    const int64_t sharers = ceil_div(larger(workgroups_for(gemm, device), 1), device->units);
    const int64_t most = larger(SMALL_MOST_THREADS / device->target->wave_size / sharers, 1);
    return (int)ceil_div(steps, ceil_div(steps, most));
}

bool can_take_as_small(const ScaledProblem *problem, const Device *device) {
    const ScaledGemm *gemm = &problem->gemm;
    return gemm->tokens == 1 && gemm->b.format == INT4 && gemm->b.scaling == GROUP_SCALED &&
           device->target->platform != CPU && !is_quantized(gemm->a.format) && gemm->a.scaling == UNSCALED &&
           !problem->is_grouped && !problem->needs_gather && !gemm->is_shuffled && !gemm->row_scale.data &&
           !has_finish(&gemm->finish) && gemm->k && format_bits(gemm->b.scale_format) == 16 &&
           gemm->k % LANE_K == 0 && workgroups_for(gemm, device) <= device->max_grid &&
           has_loadable_codes(problem, &gemm->a) && has_loadable_codes(problem, &gemm->b) &&
           has_loadable_items(&gemm->b.scales) && has_loadable_items(&gemm->scale_map.zeros);
}

// Past this, a CU's VALU takes longer than a streaming kernel waits for its first loads and its last.
bool is_small(const ScaledGemm *gemm, const Device *device) {
    enum { WEIGHTS_OF_UNIT = 256 << 10 };
    return gemm->rows * gemm->k <= (int64_t)WEIGHTS_OF_UNIT * device->units;
}

void describe_small(Text *text, const ScaledGemm *gemm, const Device *device) {
    append(text, "variant " SMALL_VARIANT ", %" PRId64 " workgroups of %d waves",
           workgroups_for(gemm, device), waves_for(gemm, device));
}

static GroupView group_view(const ItemView *view) {
    return (GroupView){view->data, (uint32_t)view->row_stride, (uint32_t)view->item_stride};
}

bool launch_small(const ScaledGemm *gemm, const Queue *queue, Error *error) {
    const Device *device = &queue->device;
    SmallArgs args = {.token = gemm->a.codes.data,
                      .codes = gemm->b.codes.data,
                      .scales = group_view(&gemm->b.scales),
                      .zeros = group_view(&gemm->scale_map.zeros),
                      .row_stride = (uint32_t)gemm->b.codes.row_stride,
                      .rows = (int32_t)gemm->rows,
                      .k = (int32_t)gemm->k,
                      .waves = waves_for(gemm, device),
                      .group_log2 = gemm->scale_map.group_log2,
                      .scale_format = gemm->b.scale_format,
                      .bias_type = gemm->bias_type,
                      .out_type = gemm->out_type,
                      .bias = gemm->bias,
                      .out = gemm->out};
    const Launch launch = {.kernel = gemm->a.format == AS_FP16 ? "scaled_" SMALL_VARIANT "_fp16"
                                                               : "scaled_" SMALL_VARIANT "_bf16",
                           .grid = {(unsigned)workgroups_for(gemm, device), 1},
                           .threads = (unsigned)(args.waves * device->target->wave_size),
                           .tile = {1, rows_of_workgroup(device), args.waves * SMALL_STEP_K},
                           .splits = 1,
                           .args = &args,
                           .args_bytes = sizeof args};
    return queue_launch(queue, &launch, error);
}
