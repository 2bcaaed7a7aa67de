// A scaled product with a few tokens, which streams the weight.
#pragma once

#include "cpu/scaled_work.h"

// For 1 to DOT_TOKENS tokens, and a K that is not 0.
bool stream_scaled_gemm(const ScaledWork *work, CpuPlan plan, Error *error);
