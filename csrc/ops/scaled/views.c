// Describes checked codes and scales as the Operand that kernels and the CPU read.
#include <string.h>

#include "core/integers.h"
#include "ops/scaled/operand.h"
#include "ops/tokens.h"

ItemView plain_view(const char *data, int64_t row_stride, int64_t item_stride, int run_log2) {
    // Unsigned, since these may overflow where there is no second group or run to step to.
    return (ItemView){data,
                      (int64_t)((uint64_t)row_stride * SHUFFLE_ROWS),
                      row_stride,
                      (int64_t)((uint64_t)item_stride << run_log2),
                      item_stride,
                      run_log2,
                      0};
}

ItemView shuffled_view(const char *data, int64_t row_runs, int64_t item_bytes, int run_log2) {
    const int64_t run_bytes = item_bytes << run_log2;
    return (ItemView){
        data, row_runs * SHUFFLE_ROWS * run_bytes, run_bytes, SHUFFLE_ROWS * run_bytes, item_bytes, run_log2,
        0};
}

int code_run_log2(Format format) { return format == AS_FP32 ? 2 : is_quantized(format) ? 4 : 3; }

// As bytes. Words that are not neighbours are each a run.
static ItemView view_of_words(const Tensor *words, int64_t row_stride, int run_log2) {
    const int64_t stride = row_items(words) > 4 ? stride_from_end(words, 1) : 1;
    ItemView view = plain_view(words->data, row_stride, 1, stride == 1 ? run_log2 : 2);
    view.run_stride *= stride;
    return view;
}

ItemView view_of_items(const Tensor *tensor, int64_t row_stride, int run_log2) {
    const int64_t bytes = item_bytes(tensor), length = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    if (is_in_words(tensor))
        return view_of_words(tensor, is_empty(tensor) ? 0 : row_stride * bytes, run_log2);
    return plain_view(tensor->data, is_empty(tensor) ? 0 : row_stride * bytes,
                      length > 1 ? stride_from_end(tensor, 1) * bytes : bytes, run_log2);
}

static ItemView weight_view(const Tensor *tensor, bool is_shuffled, int run_log2) {
    ItemView view = is_shuffled ? shuffled_view(tensor->data, tensor->shape[tensor->rank - 3],
                                                item_bytes(tensor), run_log2)
                                : view_of_items(tensor, stride_from_end(tensor, 2), run_log2);
    if (!is_empty(tensor))
        view.batch_stride = stride_from_end(tensor, is_shuffled ? 5 : 3) * item_bytes(tensor);
    return view;
}

// Scales or zero points. Those of whole rows may lack the last axis, and have no stride along it.
static ItemView group_view(const Tensor *tensor, int leading) {
    const int64_t bytes = is_empty(tensor) ? 0 : item_bytes(tensor);
    const int own = tensor->rank - leading;
    ItemView view = plain_view(tensor->data, own > 0 ? tensor->strides[leading] * bytes : 0,
                               own > 1 ? tensor->strides[leading + 1] * bytes : 0, SCALE_RUN_LOG2);
    view.batch_stride = leading ? tensor->strides[0] * bytes : 0;
    return view;
}

static Operand weight_operand(const GivenOperand *weight, int leading) {
    Operand operand = {.codes =
                           weight_view(weight->codes, weight->is_shuffled, code_run_log2(weight->format)),
                       .format = weight->format,
                       .scale_format = weight->scaling == UNSCALED ? AS_FP32 : weight->scale_format,
                       .scaling = weight->scaling,
                       .scale_rows_log2 = weight->rows_log2};
    if (weight->scaling == GROUP_SCALED)
        operand.scales = group_view(weight->scales, leading);
    else if (weight->scaling != UNSCALED)
        operand.scales =
            weight_view(weight->scales, weight->is_shuffled && weight->scaling == MX_SCALED, SCALE_RUN_LOG2);
    if (weight->restarts_blocks) {
        operand.gap_row = (int32_t)(weight->rows / 2);
        operand.gap = -operand.gap_row & (SCALE_BLOCK - 1);
    }
    return operand;
}

ScaledGemm gemm_of_weight(const GivenOperand *weight, int leading) {
    const Tensor *row_scales = weight->row_scales;
    ScaledGemm gemm = {.b = weight_operand(weight, leading),
                       .scale_map = {.parts = weight->parts, .group_log2 = weight->group_log2},
                       .rows = weight->rows,
                       .k = weight->k,
                       .row_scale_format = row_scales ? weight->row_scale_format : AS_FP32,
                       .is_shuffled = weight->is_shuffled};
    if (weight->zeros) gemm.scale_map.zeros = group_view(weight->zeros, leading);
    if (row_scales) gemm.row_scale = (MatrixView){row_scales->data, 0, only_stride(row_scales, leading)};
    return gemm;
}

int64_t row_scale_batch_stride(const GivenOperand *weight) {
    const Tensor *scales = weight->row_scales;
    return scales && scales->rank && !is_empty(scales) ? scales->strides[0] * item_bytes(scales) : 0;
}

static bool describe_shuffled(Tensor *result, const Tensor *like, int leading, const int64_t shape[4],
                              Error *error) {
    if (leading + 4 > MAX_RANK)
        return FAIL(error, VALUE_ERROR, "%s has %d axes, but may have %d at most", like->name, like->rank,
                    MAX_RANK - 2);
    begin_result(result, like->place);
    result->dtype = is_in_words(like) ? BYTE_DTYPE : like->dtype;
    result->rank = leading + 4;
    memcpy(result->shape, like->shape, (size_t)leading * sizeof *shape);
    memcpy(result->shape + leading, shape, 4 * sizeof *shape);
    return make_contiguous(result, error);
}

bool describe_shuffled_codes(Tensor *result, const Tensor *like, int leading, Format format, int64_t rows,
                             int64_t k, Error *error) {
    const int64_t step_runs = SCALE_BLOCK * format_bits(format) / 8 / PIECE_BYTES;
    const int64_t shape[] = {ceil_div(rows, SHUFFLE_ROWS), ceil_div(k, SCALE_BLOCK) * step_runs, SHUFFLE_ROWS,
                             1 << code_run_log2(format)};
    return describe_shuffled(result, like, leading, shape, error);
}

bool describe_shuffled_scales(Tensor *result, const Tensor *like, int leading, int64_t rows, int64_t k,
                              Error *error) {
    const int64_t shape[] = {ceil_div(rows, SHUFFLE_ROWS), ceil_div(k, SCALE_BLOCK), SHUFFLE_ROWS, SCALE_RUN};
    return describe_shuffled(result, like, leading, shape, error);
}
