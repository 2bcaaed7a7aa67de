// What the two paths of a scaled product share on the CPU.
#pragma once

#include "cpu/operand.h"

typedef struct {
    const ScaledGemm *gemm;
    OperandReader a, b;
} ScaledWork;

// Finishes an output from the sum of what read_operand() gave.
void store_scaled_sum(const ScaledWork *work, int64_t token, int64_t row, float quick_sum);

// For 1 to DOT_TOKENS tokens, and a K that is not 0.
bool stream_scaled_gemm(const ScaledWork *work, CpuPlan plan, Error *error);
