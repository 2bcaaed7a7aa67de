// One launch of scaled/small.c. A workgroup has all of K for its few rows, and its waves take turns at steps.
#pragma once

#include "common/matrix_view.h"
#include "common/operand.h"

enum {
    LANES_ALONG_K = 16,
    LANE_K = 32, // a piece of codes, which has one scale
    LANE_ROWS = 4,
    SMALL_STEP_K = LANES_ALONG_K * LANE_K,
    SMALL_MOST_THREADS = 640, // which leaves each the registers for a step
};

// Strides count bytes.
typedef struct {
    const char *data;
    uint32_t row_stride, group_stride;
} GroupView;

typedef struct {
    const char *token, *codes;
    GroupView scales, zeros; // null zeros stand for UNSTORED_ZERO
    uint32_t row_stride;
    int32_t rows, k, waves, group_log2;
    Format scale_format;
    ElementType bias_type, out_type;
    MatrixView bias, out;
} SmallArgs;
