// The function between an expert's two GEMMs.
#pragma once

#include "common/activation.h"
#include "common/gating.h"

// Replaces each gate by the result. Comparisons are such that a NaN stays one.
HOST_DEVICE void activate(const Activation *activation, float *gates, const float *ups, int count) {
    const float limit = activation->limit;
    for (int i = 0; i < count; i++) gates[i] = gates[i] > limit ? limit : gates[i];
    apply_activation(activation->kind, activation->alpha, gates, count);
    for (int i = 0; i < count; i++) {
        const float up = ups[i] > limit ? limit : ups[i] < -limit ? -limit : ups[i];
        gates[i] *= activation->up_rows ? up + activation->beta : 1;
    }
}
