// What sm_90a's copy engine is told of a scaled product's operands. Threads copy one that has no source.
#pragma once

#include "ops/scaled/scaled.h"

BoxSource tokens_as_boxes(const ScaledGemm *gemm, const ScaledVariant *variant, const TileShape *shape,
                          const ScaledArgs *args);
BoxSource weights_as_boxes(const ScaledGemm *gemm, const ScaledVariant *variant, const TileShape *shape,
                           const ScaledArgs *args);
