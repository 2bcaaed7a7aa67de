// conv_backward_weight. In 16 bits it is a GEMM on slabs, which kernels/conv/gradient_args.h explains. Other
// types, narrow groups and the CPU take it as a GeneralProduct.
#pragma once

#include "ops/conv/conv.h"

typedef struct {
    ConvCall conv; // whose weight is only a description, with no memory
    const Tensor *grad_output;
    Tensor weight;
} GradientCall;

bool gradient_check(GradientCall *call, Platform platform, Tensor *result, Error *error);

// The forward convolution, whose `out` is read and whose `weight` is written.
typedef struct {
    Conv conv;
    Scalar type; // of the result
} Gradient;

Gradient gradient_fold(const GradientCall *call, const Tensor *out);

bool run_gradient(const Gradient *gradient, Runner runner);
