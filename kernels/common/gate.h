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
    const ActivationKind kind = activation->kind;
    if (kind == SITU) {
        for (int i = 0; i < count; i++) {
            const float gate = at_most_limit(gates[i], limit), up = within_limit(ups[i], limit);
            gates[i] = soft_cap(gate, alpha) * sigmoid(gate) * (beta != 0 ? soft_cap(up, beta) : up);
        }
        return;
    }
    if (kind == SWIGLUSTEP) {
        for (int i = 0; i < count; i++) gates[i] = at_most_limit(gates[i] * sigmoid(gates[i]), limit);
    } else {
        for (int i = 0; i < count; i++) gates[i] = at_most_limit(gates[i], limit);
        apply_activation(kind, alpha, gates, count);
    }
    for (int i = 0; i < count; i++) gates[i] *= activation->up_rows ? within_limit(ups[i], limit) + beta : 1;
}
