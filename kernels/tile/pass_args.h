// The arguments of the passes before and after the tile engine.
#pragma once

#include "tile/args.h"

// Adds the splits' fp32 outputs, which are dense and have the orientation of `out`.
typedef struct {
    Output out;
    const float *partial;
    Divisor inner; // the length of the axis that memory follows
    int32_t count, splits;
} ReduceArgs;

typedef struct {
    Output out;
    Parts parts; // of which there are none
    const float *sums;
    int32_t rows, columns; // of the output
    int32_t workgroups[2]; // across and down
} ActivateArgs;

// Copies a 16-bit or fp8 operand of any strides into dense 16-bit rows, with each group's channels padded by
// zeros.
typedef struct {
    PixelView from; // one image
    Divisor image_rows;
    int64_t image_stride;
    void *to;
    Format format;
    ElementType type;       // what fp8 becomes
    int32_t rows, channels; // of one group
    int32_t row_pieces;
    Divisor group_pieces;
    int32_t transposes; // eight rows are always one aligned run, so a thread takes eight by eight elements
    // A workgroup takes a block, 2^block_width_log2 pieces wide and as long as its threads reach.
    int32_t blocks, block_width_log2;
    Divisor blocks_across;
} PackJob;

// A convolution's two operands share a launch. A job with no blocks is left out.
typedef struct {
    PackJob a, b;
    int32_t workgroups;
} PackArgs;

enum { PASS_THREADS = 256 }; // of a workgroup that packs or reduces
