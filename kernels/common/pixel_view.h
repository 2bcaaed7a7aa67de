// A matrix whose rows are the pixels of a batch of images. A plain matrix is one image of one line.
#pragma once

#include "common/element.h"

// Divides numbers below 2^31 with a multiply, an add and a shift (Granlund and Montgomery, 1994).
typedef struct {
    uint32_t value, multiplier, shift;
} Divisor;

typedef struct {
    void *data;
    Divisor width, height;
    int64_t image_stride, line_stride, pixel_stride, column_stride; // in elements, of either sign
} PixelView;
