// The arguments of permute's kernels, and of im2col's and col2im's. Strides count bytes.
#pragma once

#include "common/pixel_view.h"
#include "conv/axes.h"

enum {
    LAYOUT_THREADS = 256,
    COPIED_ITEMS = 4,   // by a thread at once, so that enough is in flight
    PATCH_CHANNELS = 8, // likewise, and they share their index arithmetic
    MAX_DIGITS = 30,    // each is 2 or more, and a launch has 2^30 items at most
    PIECES_ACROSS = 16, // in each side of the `pieces` kernel's tile
};

// The `tiles` kernel's side, for items of so many bytes.
#define TILE_SIDE(bytes) ((bytes) > 4 ? 32 : 64)

// An axis that a kernel finds in its index.
typedef struct {
    Divisor size;
    int64_t from, to;
} Digit;

// An axis of a transposing kernel's tiles.
typedef struct {
    int32_t size;
    Divisor tiles;
    int64_t from, to;
} TiledAxis;

// An item is an element, or up to a piece of them that are neighbours on both sides.
typedef struct {
    const char *from;
    char *to;
    int32_t count; // of items, or of tiles
    int32_t workgroups, item_bytes, digit_count;
    bool is_scaled;
    ElementType type; // of the elements, if they are scaled
    float scale;
    TiledAxis read, written; // the innermost in the input, and in the result
    Digit digits[MAX_DIGITS];
} PermuteArgs;

typedef struct {
    Divisor size, windows, taps, stride, dilation;
    Divisor period; // the taps from one that meets a pixel to the next that does
    int32_t padding;
    int64_t pixel_bytes, window_bytes, tap_bytes;
    int64_t period_bytes; // between those two taps' places in the columns
} PatchAxis;

typedef struct {
    char *data;
    int64_t image_bytes, channel_bytes;
} Planes;

typedef struct {
    Planes images, columns;
    PatchAxis axes[CONV_AXES];
    Divisor channel_blocks;
    int32_t channels, threads, workgroups, item_bytes;
    ElementType type; // for col2im
} PatchArgs;
