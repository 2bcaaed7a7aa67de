// From a row of a PixelView to its pixel, and to its place in memory.
#pragma once

#include "arch/arch.h"
#include "common/pixel_view.h"

INLINE uint32_t divide(uint32_t number, Divisor divisor) {
    return ((uint32_t)((uint64_t)number * divisor.multiplier >> 32) + number) >> divisor.shift;
}

// Takes the lowest digit off a number.
INLINE int take_digit(uint32_t *number, Divisor base) {
    const uint32_t rest = divide(*number, base), digit = *number - rest * base.value;
    *number = rest;
    return (int)digit;
}

typedef struct {
    uint32_t image, y, x;
} Pixel;

INLINE Pixel pixel_of(int row, Divisor width, Divisor height) {
    const uint32_t line = divide((uint32_t)row, width), image = divide(line, height);
    const Pixel pixel = {image, line - image * height.value, (uint32_t)row - line * width.value};
    return pixel;
}

// In elements.
INLINE int64_t row_offset(const PixelView *view, int row) {
    const Pixel pixel = pixel_of(row, view->width, view->height);
    return pixel.image * view->image_stride + pixel.y * view->line_stride + pixel.x * view->pixel_stride;
}
