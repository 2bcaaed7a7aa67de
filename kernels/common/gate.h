// The function between an expert's two GEMMs.
#pragma once

#include "common/activation.h"
#include "common/gating.h"

// Comparisons are such that a NaN stays one.
HOST_DEVICE float at_most_limit(float value, float limit) { return value > limit ? limit : value; }
HOST_DEVICE float within_limit(float value, float limit) {
    return value < -limit ? -limit : at_most_limit(value, limit);
}

// Replaces each gate by the result.
HOST_DEVICE void activate(const Activation *activation, float *gates, const float *ups, int count) {
    const float limit = activation->limit, alpha = activation->alpha, beta = activation->beta;
    if (activation->kind == SITU) {
        for (int i = 0; i < count; i++) {
            const float gate = at_most_limit(gates[i], limit), up = within_limit(ups[i], limit);
            gates[i] = soft_cap(gate, alpha) * sigmoid(gate) * (beta != 0 ? soft_cap(up, beta) : up);
        }
        return;
    }
    const bool is_step = activation->kind == SWIGLUSTEP;
    const float before = is_step ? __builtin_inff() : limit, after = is_step ? limit : __builtin_inff();
    for (int i = 0; i < count; i++) gates[i] = at_most_limit(gates[i], before);
    apply_activation(is_step ? SILU : activation->kind, alpha, gates, count);
    for (int i = 0; i < count; i++)
        gates[i] =
            at_most_limit(gates[i], after) * (activation->up_rows ? within_limit(ups[i], limit) + beta : 1);
}
