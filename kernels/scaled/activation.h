// The function between an expert's two GEMMs. The includer provides quick_exp2() and quick_reciprocal().
#pragma once

#include "scaled/args.h"

#define LOG2_E 1.44269504F

PORTABLE float sigmoid(float value) { return quick_reciprocal(1 + quick_exp2(-LOG2_E * value)); }

// The normal distribution's, by Abramowitz and Stegun's formula 26.2.17, which is within 1e-7.
PORTABLE float normal_share_below(float value) {
    const float t = quick_reciprocal(1 + 0.2316419F * (value < 0 ? -value : value));
    const float series = t * (0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
    const float tail = 0.39894228F * quick_exp2(-0.5F * LOG2_E * value * value) * series;
    return value < 0 ? tail : 1 - tail;
}

// Comparisons are such that a NaN stays one.
PORTABLE float activate(const Activation *activation, float gate, float up) {
    const float limit = activation->limit, g = gate > limit ? limit : gate;
    const float u = up > limit ? limit : up < -limit ? -limit : up;
    float share = g < 0 ? 0 : g;
    if (activation->kind == GELU) share = normal_share_below(g);
    if (activation->kind == SILU || activation->kind == GELU_TANH) // (1 + tanh x) / 2 is the sigmoid of 2x
        share = sigmoid(g * (activation->kind == SILU ? activation->alpha : 1.59576912F + 0.07135482F * g * g));
    const float value = share * (activation->kind == RELU2 ? share : g);
    return activation->up_rows ? value * (u + activation->beta) : value;
}
