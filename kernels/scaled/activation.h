// The function between an expert's two GEMMs. The includer provides quick_exp2() and quick_reciprocal().
#pragma once

#include "scaled/args.h"

#define LOG2_E 1.44269504F

PORTABLE float sigmoid(float value) { return quick_reciprocal(1 + quick_exp2(-LOG2_E * value)); }

// The normal distribution's, by Abramowitz and Stegun's formula 26.2.17, which is within 1e-7.
PORTABLE float normal_share_below(float value) {
    const float t = quick_reciprocal(1 + 0.2316419F * (value < 0 ? -value : value));
    const float series =
        t *
        (0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
    const float tail = 0.39894228F * quick_exp2(-0.5F * LOG2_E * value * value) * series;
    return value < 0 ? tail : 1 - tail;
}

// Turns each gate into the result. Comparisons are such that a NaN stays one. The kinds have a loop each, so
// that the values' long chains of arithmetic overlap.
PORTABLE void activate(const Activation *activation, float *gates, const float *ups, int count) {
    const float limit = activation->limit;
    for (int i = 0; i < count; i++) gates[i] = gates[i] > limit ? limit : gates[i];
    if (activation->kind == RELU2) {
        for (int i = 0; i < count; i++) gates[i] = gates[i] < 0 ? 0 : gates[i] * gates[i];
    } else if (activation->kind == GELU) {
        for (int i = 0; i < count; i++) gates[i] *= normal_share_below(gates[i]);
    } else { // (1 + tanh x) / 2 is the sigmoid of 2x
        const float linear = activation->kind == SILU ? activation->alpha : 1.59576912F;
        const float cubic = activation->kind == SILU ? 0 : 0.07135482F;
        for (int i = 0; i < count; i++)
            gates[i] *= sigmoid(gates[i] * (cubic != 0 ? linear + cubic * gates[i] * gates[i] : linear));
    }
    for (int i = 0; i < count; i++) {
        const float up = ups[i] > limit ? limit : ups[i] < -limit ? -limit : ups[i];
        gates[i] *= activation->up_rows ? up + activation->beta : 1;
    }
}
