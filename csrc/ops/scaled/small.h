// The variant for one token and a small int4 weight. It has no tiles, no splits and no workspace.
#pragma once

#include "ops/scaled/scaled.h"

#define SMALL_VARIANT "small_int4"

bool can_take_as_small(const ScaledProblem *problem, const Device *device);

// Whether that beats streaming.
bool is_small(const ScaledGemm *gemm, const Device *device);

void describe_small(Text *text, const ScaledGemm *gemm, const Device *device);
bool launch_small(const ScaledGemm *gemm, const Queue *queue, Error *error);
