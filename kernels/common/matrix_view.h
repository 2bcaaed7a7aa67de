// A strided 2-D operand, as plans, kernels and the CPU back end all see it.
#pragma once

#include "common/element.h"

typedef struct {
    void *data;
    int64_t row_stride, column_stride; // in elements; either may be zero or negative
} MatrixView;
