#include "ops/scaled/expand.h"

#include <inttypes.h>

#include "ops/checks.h"
#include "ops/scaled/scaled.h"

static int leading_axes(const GivenOperand *weight) {
    return weight->codes->rank == (weight->is_shuffled ? 5 : 3);
}

bool expand_check(GivenOperand *weight, const char *out_dtype, Platform platform, Tensor *result,
                  Error *error) {
    enum { LIMIT = 1 << 30 }; // the kernel counts in 32 bits
    const Tensor *const tensors[] = {weight->codes,        weight->scales, weight->zeros,
                                     weight->global_scale, NULL,           NULL};
    const int count = sizeof tensors / sizeof tensors[0], leading = leading_axes(weight);
    ElementType type = BF16;
    if (!check_places(tensors, count, error) || !check_any_weight(weight, leading, error) ||
        (out_dtype && !parse_out_dtype(out_dtype, &type, error)))
        return false;
    if (weight->k > LIMIT || weight->rows > LIMIT / larger(ceil_div(weight->k, PIECE_ELEMENTS), 1) ||
        weight->codes->shape[0] > LIMIT)
        return FAIL(error, VALUE_ERROR,
                    "weight has %" PRId64 " rows of %" PRId64
                    ", but a matrix may have 2^33 elements at most, and a side 2^30",
                    weight->rows, weight->k);
    begin_result(result, weight->codes->place);
    result->dtype = dtype_of(type);
    result->rank = leading + 2;
    result->shape[0] = weight->codes->shape[0];
    result->shape[leading] = weight->rows;
    result->shape[leading + 1] = weight->k;
    return make_contiguous(result, error) && check_memory(tensors, count, result, platform, error);
}

bool expand_run(const GivenOperand *weight, const Tensor *result, const Queue *queue, Error *error) {
    if (is_empty(result)) return true;
    const int leading = leading_axes(weight);
    const ScaledGemm gemm = gemm_of_weight(weight, leading);
    const int64_t matrices = leading ? result->shape[0] : 1, row_pieces = ceil_div(gemm.k, PIECE_ELEMENTS),
                  grid = queue->device.max_grid;
    ExpandArgs args = {.scale_map = gemm.scale_map,
                       .from = gemm.b,
                       .out = {.view.data = result->data,
                               .scale = gemm.row_scale,
                               .scale_batch_stride = leading ? row_scale_batch_stride(weight) : 0,
                               .type = checked_type(result),
                               .scale_format = gemm.row_scale_format},
                       .rows = (int32_t)gemm.rows,
                       .k = (int32_t)gemm.k,
                       .row_pieces = divisor_of(row_pieces),
                       .pieces = (int32_t)(gemm.rows * row_pieces)};
    if (is_on_cpu(queue)) {
        CpuPlan plan;
        if (!plan_cpu((double)(matrices * gemm.rows * gemm.k), &queue->device, NULL, &plan, error))
            return false;
        cpu_expand(&args, matrices, plan);
        return true;
    }
    args.from.format = stored_b_format(&gemm, queue->device.target);
    args.out.doubles = args.from.format != gemm.b.format;
    args.workgroups = (int32_t)smaller(ceil_div(args.pieces, PASS_THREADS), smaller(grid, 1 << 16));
    for (int64_t first = 0; first < matrices; first += grid) {
        args.first_matrix = (int32_t)first;
        const Launch launch = {.kernel = "scaled_expand",
                               .grid = {(unsigned)args.workgroups, (unsigned)smaller(matrices - first, grid)},
                               .threads = PASS_THREADS,
                               .args = &args,
                               .args_bytes = sizeof args};
        if (!queue_launch(queue, &launch, error)) return false;
    }
    return finish_queue(queue, error);
}
