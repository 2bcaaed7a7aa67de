// What sm_90a's copy engine is told of a scaled product's operands. Threads copy one that has no source.
#pragma once

#include "ops/scaled/scaled.h"

TmaTensor tokens_for_tma(const ScaledGemm *gemm, const ScaledVariant *variant, const TileShape *shape,
                         const ScaledArgs *args);
TmaTensor weights_for_tma(const ScaledGemm *gemm, const ScaledVariant *variant, const TileShape *shape,
                          const ScaledArgs *args);
