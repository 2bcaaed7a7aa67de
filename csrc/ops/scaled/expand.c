#include "ops/scaled/expand.h"

#include <inttypes.h>

#include "ops/checks.h"
#include "ops/scaled/scaled.h"
#include "scaled/expand_args.h"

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

static bool is_in_aligned_words(const Operand *weight, int64_t k) {
    const ItemView *codes = &weight->codes;
    const int64_t places = (int64_t)(uintptr_t)codes->data | codes->row_stride | codes->group_stride |
                           codes->run_stride | codes->batch_stride;
    return is_quantized(weight->format) && k % PIECE_ELEMENTS == 0 && codes->item_stride == 1 &&
           1 << codes->run_log2 >= PIECE_ELEMENTS >> is_packed(weight->format) && places % 4 == 0;
}

// A weight of one span has no second to step to.
static void find_span_strides(ExpandArgs *args) {
    const Operand *weight = &args->from;
    const ScaleMap *map = &args->scale_map;
    if (args->k <= SCALE_BLOCK) return;
    args->code_span_stride = code_at(weight, 0, SCALE_BLOCK) - weight->codes.data;
    if (weight->scaling != UNSCALED)
        args->scale_span_stride =
            (weight->scaling == GROUP_SCALED ? group_scale_at(weight, map, 0, SCALE_BLOCK)
                                             : scale_at(weight, 0, SCALE_BLOCK)) -
            weight->scales.data;
    if (map->zeros.data)
        args->zero_span_stride = item_at(&map->zeros, 0, SCALE_BLOCK >> map->group_log2) - map->zeros.data;
}

bool expand_run(const GivenOperand *weight, const Tensor *result, const Queue *queue, Error *error) {
    if (is_empty(result)) return true;
    const int leading = leading_axes(weight);
    const ScaledGemm gemm = gemm_of_weight(weight, leading);
    const int64_t matrices = leading ? result->shape[0] : 1, row_segments = ceil_div(gemm.k, SEGMENT_K),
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
                       .row_segments = divisor_of(row_segments),
                       .segments = (int32_t)(gemm.rows * row_segments),
                       .is_in_words = is_in_aligned_words(&gemm.b, gemm.k)};
    if (is_on_cpu(queue)) {
        CpuPlan plan;
        if (!plan_cpu((double)(matrices * gemm.rows * gemm.k), &queue->device, NULL, &plan, error))
            return false;
        cpu_expand(&args, matrices, plan);
        return true;
    }
    args.from.format = stored_b_format(&gemm, queue->device.target);
    args.out.doubles = args.from.format != gemm.b.format;
    find_span_strides(&args);
    args.workgroups = (int32_t)smaller(ceil_div(args.segments, GROUP_SEGMENTS), smaller(grid, 1 << 16));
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
