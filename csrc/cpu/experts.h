// One expert's product on the CPU.
#pragma once

#include "cpu/cpu.h"

// `tokens` rows of `a`, which is not quantised, into `out`.
typedef struct {
    MatrixView a, out;
    ElementType a_type, out_type;
    int64_t tokens;
    bool adds_bias;
} ExpertRows;

bool cpu_expert_gemm(const ExpertGemms *gemms, int expert, ExpertRows rows, CpuPlan plan, Error *error);
