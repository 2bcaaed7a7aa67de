// Checked calls, in the form that plans and the CPU back end both take. Strides count elements.
#pragma once

#include "factor.h"
#include "matrix_view.h"

// out = x * weight^T + bias
typedef struct {
    MatrixView x;      // [tokens, k]
    MatrixView weight; // [rows, k]
    MatrixView bias;   // [tokens, rows], or null data
    MatrixView out;    // [tokens, rows]
    int64_t tokens, rows, k;
    ElementType type, bias_type, out_type;
} Gemm;

// out = (a * b^T) * row_scale + bias. Factors count their strides in bytes.
typedef struct {
    Factor a, b;
    MatrixView row_scale; // [1, rows], for scales of b that do not change along K; or null data
    MatrixView bias, out; // as above
    int64_t tokens, rows, k;
    Format row_scale_format;
    ElementType bias_type, out_type;
    bool is_shuffled; // b, and its scales if they are MX
} ScaledGemm;

// Output i sees the inputs i * stride - padding + tap * dilation. Those outside [0, size) are zeros.
typedef struct {
    int64_t size, outputs, taps, stride, dilation, padding;
} ConvAxis;

// `outer` steps through images, or through a weight's filters.
typedef struct {
    char *data;
    int64_t outer, channel, line, pixel;
} ImageView;

typedef struct {
    ImageView input, weight, out;
    MatrixView bias; // one row, or null data
    int64_t images, groups;
    int64_t channels, filters; // of one group
    ConvAxis height, width;
    ElementType type, bias_type, out_type;
} Conv;
