// What the TMA is told of a scaled product's operands.
#pragma once

#include "ops/scaled/scaled.h"

// For a launch whose arguments and output are set.
void describe_scaled_for_tma(const ScaledGemm *gemm, const ScaledVariant *variant, TileLaunch *launch);
