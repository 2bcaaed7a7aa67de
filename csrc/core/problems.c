#include "core/problems.h"

#include "core/integers.h"
#include "core/tensor.h"

void advance_operand(Operand *operand, int64_t rows) {
    if (operand->codes.data) operand->codes.data = item_at(&operand->codes, rows, 0);
    if (operand->scales.data) operand->scales.data = scale_at(operand, rows, 0);
}

ScaledGemm scaled_tokens_from(ScaledGemm gemm, int64_t token, int64_t most) {
    advance_operand(&gemm.a, token);
    advance(&gemm.bias, gemm.bias_type, token * gemm.bias.row_stride);
    advance(&gemm.out, gemm.out_type, token * gemm.out.row_stride);
    advance(&gemm.finish.residual, gemm.finish.residual_type, token * gemm.finish.residual.row_stride);
    gemm.tokens = smaller(gemm.tokens - token, most);
    return gemm;
}
