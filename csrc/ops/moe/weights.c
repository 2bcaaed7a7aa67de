// From the tensors of a grouped GEMM to its problem.
#include <inttypes.h>

#include "ops/checks.h"
#include "ops/moe/experts.h"

bool check_tokens(const Tensor *x, Platform platform, Error *error) {
    DLDataType dtype;
    if (!check_product_types(x, x, NULL, NULL, platform == CPU, &dtype, error)) return false;
    return (x->rank == 2 && x->shape[1] <= MAX_EXPERT_SIDE) ||
           FAIL(error, VALUE_ERROR, "x has shape %s, but must be a matrix with at most 2^24 columns",
                shape_text(x).chars);
}

bool check_indices(const Tensor *indices, Error *error) {
    const DLDataType dtype = indices->dtype;
    if (dtype.code != kDLInt || dtype.lanes != 1 || (dtype.bits != 32 && dtype.bits != 64))
        return FAIL(error, TYPE_ERROR, "%s is %s, but must be int32 or int64", indices->name,
                    dtype_text(dtype).chars);
    return is_empty(indices) || (uintptr_t)indices->data % (dtype.bits / 8U) == 0 ||
           FAIL(error, VALUE_ERROR, "%s must be aligned to its %d-byte elements", indices->name,
                dtype.bits / 8);
}

static bool check_bias(const Tensor *bias, int64_t experts, int64_t rows, Error *error) {
    ElementType type = BF16;
    if (!element_type_of(bias->dtype, &type))
        return FAIL(error, TYPE_ERROR, "%s is %s, but must be bfloat16, float16 or float32", bias->name,
                    dtype_text(bias->dtype).chars);
    return (bias->rank == 2 && bias->shape[0] == experts && bias->shape[1] == rows) ||
           FAIL(error, VALUE_ERROR, "%s has shape %s, but must be [%" PRId64 ", %" PRId64 "]", bias->name,
                shape_text(bias).chars, experts, rows);
}

bool check_expert_weights(ExpertWeights *weights, const Tensor *x, int64_t k, Error *error) {
    GivenOperand *operand = &weights->operand;
    if (!operand->is_shuffled) operand->codes = with_whole_rows(operand->codes, &weights->merged);
    if (!check_any_weight(operand, 1, error)) return false;
    const Tensor *codes = operand->codes;
    if (!is_quantized(operand->format) && !same_dtype(codes->dtype, x->dtype))
        return FAIL(error, TYPE_ERROR, "%s is %s, but must be quantised, or %s like x", codes->name,
                    dtype_text(codes->dtype).chars, dtype_text(x->dtype).chars);
    if (codes->shape[0] < 1 || codes->shape[0] > MAX_EXPERTS)
        return FAIL(error, VALUE_ERROR, "%s has %" PRId64 " experts, but must have from 1 to %d", codes->name,
                    codes->shape[0], MAX_EXPERTS);
    if (operand->rows > MAX_EXPERT_SIDE)
        return FAIL(error, VALUE_ERROR, "%s has %" PRId64 " rows for each expert, but may have 2^24 at most",
                    codes->name, operand->rows);
    if (k >= 0 && operand->k != k)
        return FAIL(error, VALUE_ERROR,
                    "%s has %" PRId64 " elements in a row, but must have %" PRId64 " like x%s", codes->name,
                    operand->k, k, is_packed(operand->format) ? "; a uint8 holds two 4-bit codes" : "");
    return !weights->bias || check_bias(weights->bias, codes->shape[0], operand->rows, error);
}

static int64_t expert_stride(const Tensor *tensor) {
    return tensor && !is_empty(tensor) ? tensor->strides[0] * item_bytes(tensor) : 0;
}

ExpertGemms fold_expert_weights(const ExpertWeights *weights, ElementType type) {
    const GivenOperand *operand = &weights->operand;
    const Tensor *bias = weights->bias;
    ScaledGemm gemm = gemm_of_weight(operand, 1);
    gemm.bias = (MatrixView){bias ? bias->data : NULL, 0, stride_from_end(bias, 1)};
    gemm.bias_type = bias ? checked_type(bias) : type;
    gemm.out_type = type;
    return (ExpertGemms){.gemm = gemm,
                         .row_scale_stride = row_scale_batch_stride(operand),
                         .bias_stride = expert_stride(bias),
                         .experts = (int32_t)operand->codes->shape[0]};
}

IndexView index_view(const Tensor *indices) {
    return (IndexView){{indices->data, stride_from_end(indices, 2), stride_from_end(indices, 1)},
                       indices->dtype.bits == 64};
}

Operand rows_as_operand(MatrixView rows, ElementType type) {
    const int64_t bytes = element_bytes(type);
    return (Operand){.codes = plain_view(rows.data, rows.row_stride * bytes, rows.column_stride * bytes,
                                         code_run_log2((Format)type)),
                     .format = (Format)type};
}
