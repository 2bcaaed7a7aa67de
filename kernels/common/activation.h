// Activation functions, for kernels and the CPU.
#pragma once

#include "common/element.h"
#include "common/host_device.h"

#ifndef KERNEL_NAME
#include <math.h>

static inline float quick_exp2(float value) { return exp2f(value); }
static inline float quick_reciprocal(float value) { return 1 / value; }
#endif

#define LOG2_E 1.44269504F

HOST_DEVICE float sigmoid(float value) { return quick_reciprocal(1 + quick_exp2(-LOG2_E * value)); }

// The normal distribution's, by Abramowitz and Stegun's formula 26.2.17, which is within 1e-7.
HOST_DEVICE float normal_share_below(float value) {
    const float t = quick_reciprocal(1 + 0.2316419F * (value < 0 ? -value : value));
    const float series =
        t *
        (0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
    const float tail = 0.39894228F * quick_exp2(-0.5F * LOG2_E * value * value) * series;
    return value < 0 ? tail : 1 - tail;
}

// cap * tanh(value / cap). Near zero the sigmoid would cancel, and a series takes over.
HOST_DEVICE float soft_cap(float value, float cap) {
    const float x = value * quick_reciprocal(cap), square = x * x;
    const float series = 1 + square * (-1.0F / 3 + square * (2.0F / 15 - square * (17.0F / 315)));
    return square < 0.0625F ? value * series : cap * (2 * sigmoid(2 * x) - 1);
}

// In place. Comparisons are such that a NaN stays one. The kinds have a loop each, so that the values' long
// chains of arithmetic overlap. `alpha` scales SILU's sigmoid.
HOST_DEVICE void apply_activation(ActivationKind kind, float alpha, float *values, int count) {
    if (kind == RELU || kind == RELU2) {
        for (int i = 0; i < count; i++)
            values[i] = values[i] < 0 ? 0 : values[i] * (kind == RELU ? 1 : values[i]);
    } else if (kind == GELU) {
        for (int i = 0; i < count; i++) values[i] *= normal_share_below(values[i]);
    } else if (kind != NO_ACTIVATION) { // (1 + tanh x) / 2 is the sigmoid of 2x
        const float linear = kind == SILU ? alpha : 1.59576912F, cubic = kind == SILU ? 0 : 0.07135482F;
        for (int i = 0; i < count; i++)
            values[i] *= sigmoid(values[i] * (cubic != 0 ? linear + cubic * values[i] * values[i] : linear));
    }
}
