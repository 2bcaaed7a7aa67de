// From an output's row to the window of input that it sees.
#pragma once

#include "conv/args.h"
#include "util/pixels.h"

typedef struct {
    int start[CONV_AXES]; // negative in the padding
    uint32_t offset;      // of that corner, in bytes; it wraps at 32 bits, until a tap's is added
} Window;

INLINE Window window_at(const Windows *input, uint32_t image, const int *output) {
    Window window = {{0}, image * input->image_bytes};
    UNROLL
    for (int axis = 0; axis < CONV_AXES; axis++) {
        window.start[axis] = output[axis] * input->axes[axis].stride - input->axes[axis].padding;
        window.offset += (uint32_t)window.start[axis] * input->axes[axis].bytes;
    }
    return window;
}

INLINE Window window_of_row(const Windows *input, int row) {
    uint32_t rest = (uint32_t)row;
    int output[CONV_AXES];
    UNROLL
    for (int axis = WIDTH; axis >= 0; axis--) output[axis] = take_digit(&rest, input->axes[axis].outputs);
    return window_at(input, rest, output);
}

INLINE int row_of(const Windows *input, uint32_t image, const int *output) {
    int row = (int)image;
    UNROLL
    for (int axis = 0; axis < CONV_AXES; axis++)
        row = row * (int)input->axes[axis].outputs.value + output[axis];
    return row;
}

typedef struct {
    int along[CONV_AXES];
} Tap;

INLINE Tap tap_at(const Windows *input, uint32_t index) {
    const int x = take_digit(&index, input->axes[WIDTH].taps),
              y = take_digit(&index, input->axes[HEIGHT].taps);
    const Tap tap = {{(int)index, y, x}};
    return tap;
}

INLINE bool is_inside(const WindowAxis *axis, int start, int tap) {
    return (uint32_t)start + (uint32_t)(tap * axis->dilation) < (uint32_t)axis->size;
}

INLINE bool is_tap_inside(const Windows *input, Window window, Tap tap) {
    bool inside = true;
    UNROLL
    for (int axis = 0; axis < CONV_AXES; axis++)
        inside &= is_inside(&input->axes[axis], window.start[axis], tap.along[axis]);
    return inside;
}

INLINE bool is_wholly_inside(const Windows *input, Window window) {
    const Tap first = {{0}};
    Tap last;
    UNROLL
    for (int axis = 0; axis < CONV_AXES; axis++) last.along[axis] = (int)input->axes[axis].taps.value - 1;
    return is_tap_inside(input, window, first) & is_tap_inside(input, window, last);
}

INLINE uint32_t tap_distance(const WindowAxis *axis, int tap) {
    return (uint32_t)(tap * axis->dilation) * axis->bytes;
}

INLINE int place_in_grid(ThreadGrid grid) {
    return (group_y() * grid.width + group_x()) * CONV_THREADS + thread_id();
}
