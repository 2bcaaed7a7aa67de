// Checked calls of permute, im2col and col2im, as plans and the CPU back end both take them.
#pragma once

#include "core/problems.h"
#include "core/tensor.h"

typedef struct {
    int64_t size, from, to; // the strides count bytes
} CopiedAxis;

// An item is an element, or up to 16 bytes of them that are neighbours on both sides.
typedef struct {
    const char *from;
    char *to;
    int64_t items;
    int item_bytes;
    int rank;                  // 2 or more, though an axis may then have a size of 1
    CopiedAxis axes[MAX_RANK]; // from the result's innermost
    int read_axis;             // of all but the first, the input's innermost
    bool is_scaled;
    ElementType type; // of the elements, if they are scaled
    float scale;
} Permutation;

// `images` is [N, C, ...], and `columns` [N, C * taps, windows]. Strides count bytes.
typedef struct {
    ImageView images;
    char *columns;
    int64_t image_bytes, row_bytes, window_bytes; // in the columns
    int64_t batch, channels;
    ConvAxis axes[CONV_AXES];
    int item_bytes;
    ElementType type; // for col2im
    bool folds;       // as col2im does
} Patches;

static inline int64_t patch_taps(const Patches *patches) {
    return patches->axes[DEPTH].taps * patches->axes[HEIGHT].taps * patches->axes[WIDTH].taps;
}

static inline int64_t patch_windows(const Patches *patches) {
    return patches->axes[DEPTH].outputs * patches->axes[HEIGHT].outputs * patches->axes[WIDTH].outputs;
}

static inline int64_t patch_pixels(const Patches *patches) {
    return patches->axes[DEPTH].size * patches->axes[HEIGHT].size * patches->axes[WIDTH].size;
}
