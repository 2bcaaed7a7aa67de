// What the two paths of a scaled product share on the CPU.
#pragma once

#include "cpu/elements.h"
#include "cpu/operand.h"

typedef struct {
    const ScaledGemm *gemm;
    OperandReader a, b;
} ScaledWork;

static inline void finish_scaled_sum(const ScaledGemm *gemm, int64_t token, int64_t row, double sum) {
    sum *= read_row_scale(gemm->row_scale, gemm->row_scale_format, &gemm->scale_map.parts, row);
    if (gemm->bias.data)
        sum += read_element(gemm->bias_type, element_at(gemm->bias_type, gemm->bias, token, row));
    write_element(gemm->out_type, element_at(gemm->out_type, gemm->out, token, row), (float)sum);
}

// Finishes an output from the sum of what read_operand() gave.
static inline void store_scaled_sum(const ScaledWork *work, int64_t token, int64_t row, float quick_sum) {
    finish_scaled_sum(work->gemm, token, row,
                      isfinite(quick_sum) ? quick_sum
                                          : exact_dot(&work->a, token, &work->b, row, work->gemm->k));
}
